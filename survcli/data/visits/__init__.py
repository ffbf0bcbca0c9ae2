"""Reads cohorts with one row for each visit."""
