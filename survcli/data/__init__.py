"""This package reads cohorts, splits them and encodes their covariates."""
