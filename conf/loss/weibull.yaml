# Proportional hazards that rise or fall as a power of time.
_target_: survcli.losses.weibull.Weibull
