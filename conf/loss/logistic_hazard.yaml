# The odds of the event in each bin of time, for those who enter it.
_target_: survcli.losses.logistic_hazard.LogisticHazard
bins: 10 # how many
