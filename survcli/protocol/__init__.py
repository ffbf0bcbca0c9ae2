"""The analyses: cohorts in, results out."""
