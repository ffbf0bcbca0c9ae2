"""Run folders, sweeps, saved models and prepared cohorts, with their formats."""
