"""This package mirrors runs into MLflow, which no other package imports."""
