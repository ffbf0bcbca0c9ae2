"""Scoring fitted models: cohorts go in, and results come out."""
