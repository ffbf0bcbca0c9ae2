# Small networks on the embeddings of a case's patches.
defaults:
  - override /optimizer@_global_.optimizer: bag
  - override /select@_global_.select: bag_heads

_target_: survcli.models.images.bag.Bag
hidden: 256 # 0 is a linear layer
pooling: attention # or mean
weight_decay: 10 # half of this times the squared weights is added to the summed cost
by_stratum: true # each of data.strata adds weights of its own to the last layer
restarts: 2 # for each fold; all are averaged
folds: 5 # of Le, each left out by some of the networks; null stops them on Vl
patches: 16 # of each case in each step
validation_patches: 32 # of each case, after each epoch
evaluation_patches: 1024
patience: 8 # epochs without a lower held-out cost
