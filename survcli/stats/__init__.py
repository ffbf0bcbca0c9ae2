"""The statistics of censored data: arrays in, numbers out.

The metrics take case weights of shape [rows, resamples] and return one value per column, so that all bootstrap
resamples share each sort. Whatever is given an `Outcome` multiplies them by the outcome's own sampling weights.
As in R, an event comes before a censoring at the same time, and both come before an entry.
"""
