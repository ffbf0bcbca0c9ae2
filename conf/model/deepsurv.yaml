# A deep perceptron. select-architecture searches the keys in select/search.yaml.
defaults:
  - override /select@_global_.select: search

_target_: survcli.models.deepsurv.DeepSurv
depth: 2 # hidden layers
hidden: 32 # units in each layer
activation: relu # or selu
batch_norm: null # null is true for relu and false for selu
dropout: 0.2 # the share of units that a step leaves out
weight_decay: 3 # half of this times the squared weights is added to the summed cost
restarts: 5 # the best on the validation set is kept
folds: null # or average one network per fold of the training and validation patients instead
