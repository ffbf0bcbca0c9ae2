"""Statistics of censored data: arrays in, numbers out.

The metrics take case weights of shape [patients, resamples] and return one value per column, so that
all bootstrap resamples share each sort. As in R, an event comes before a censoring at the same time.
"""
