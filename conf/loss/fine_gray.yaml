# Proportional subdistribution hazards: covariates act directly on the cumulative incidence of each cause.
_target_: survcli.losses.fine_gray.FineGray
