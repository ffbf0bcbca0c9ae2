# A mixture of constant hazards, whose rates and shares depend on the covariates.
_target_: survcli.losses.mixture.Mixture
components: 2 # how many
