"""Scoring fitted models: cohorts go in, and sections of the report come out."""
