# A GRU that gives each visit a survival curve from the visits so far.
defaults:
  - override /optimizer@_global_.optimizer: recurrent
  - override /select@_global_.select: recurrent
  - override /loss@_global_.loss: cox

_target_: survcli.models.recurrent.estimator.Recurrent
hidden: 16 # the size of the GRU's state
dropout: 0.1 # of the GRU's state
# Half of each penalty times its squared weights is divided by the number of patients, and added to a visit's mean cost.
linear_penalty: 30 # of the linear term in the latest visit
layer_penalty: 3 # of the other weights
folds: 5 # of the training and validation patients; one network leaves out each, and all are averaged. null stops one network on the validation set
patience: 10 # epochs without a lower held-out cost; at least 80 steps
