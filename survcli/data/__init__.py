"""Sources of cohorts, their splits and their preprocessing."""
