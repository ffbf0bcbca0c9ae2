# Small networks on the embeddings of a case's patches.
defaults:
  - override /optimizer@_global_.optimizer: bag
  - override /select@_global_.select: bag_heads

_target_: survcli.models.images.bag.Bag
pooling: gated # gated attention; or mean, max, attention or transformer
hidden: 256 # units of its hidden layer; 0 leaves it out
aggregator: {} # your own module in place of those: its _target_ and its arguments
fusion: null # of data.features and data.join with the image: stack or concat; null stacks, unless the aggregator takes them
weight_decay: 20 # half of this times the squared weights is added to the summed cost
by_stratum: true # each of data.strata adds weights of its own to the last layer
restarts: 2 # for each fold; all are averaged
folds: 5 # of the training and validation patients, each left out by some of the networks; null stops them on the validation set
patches: null # random patches of each case in each step; null is all of them, or 16 when an encoder learns
validation_patches: null # of each case, after each epoch; null is all of them, or 32 when an encoder learns
evaluation_patches: null # of each case in a prediction; null is all of them
patience: null # epochs without a lower held-out cost; null is as many as take 100 steps, from 8 to 20
