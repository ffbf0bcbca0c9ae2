"""Reads cohorts, splits them and encodes their covariates."""
