# A linear term plus one penalised hidden layer, with a gate on each covariate. select-architecture takes its grid from `select` instead.
defaults:
  - override /optimizer@_global_.optimizer: gated

_target_: survcli.models.gated.Gated
hidden: 8 # units in the layer
restarts: 10 # the best on the validation set is kept
folds: null # or average one network per fold of the training and validation patients instead
linear_penalty: 30 # half of this times the linear term's squared weights is added to the summed cost
layer_penalty: 5 # the same for the layer's weights
gate_penalty: 8 # the same for the gates; the higher, the more covariates are turned off
