# A constant hazard for each patient.
_target_: survcli.losses.exponential.Exponential
# The baseline hazard of the curves: estimated or constant. By default a network's is estimated, and the regression's constant.
baseline: null
