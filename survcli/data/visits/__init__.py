"""Cohorts with one row for each visit."""
