# Proportional hazards of any shape, with a baseline for each of data.strata.
_target_: survcli.losses.cox.Cox
ties: efron # or breslow
