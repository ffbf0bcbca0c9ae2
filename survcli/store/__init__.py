"""This package reads and writes run folders, sweeps, saved models and prepared cohorts, with their formats."""
