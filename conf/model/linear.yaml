# The classical regression of the loss, solved to convergence.
_target_: survcli.models.linear.Linear
penalty: null # ridge; null is none, unless there are at least as many terms as events
missing: impute # for the hazard ratios: impute (multiple imputation), complete_cases, or indicator (a term for blanks)
formula: null # such as "rcs(age, 4) + size * nodes"; null makes every covariate a linear term
