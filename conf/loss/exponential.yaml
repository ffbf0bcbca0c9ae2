# A constant hazard for each patient.
_target_: survcli.losses.exponential.Exponential
