"""Mirroring runs into MLflow, which no other package imports."""
