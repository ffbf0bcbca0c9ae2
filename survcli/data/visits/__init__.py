"""This package reads cohorts with one row for each visit."""
