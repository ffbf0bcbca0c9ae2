# A probabilistic neural network, for the class in data.target. Classes are in sorted order.
defaults:
  - /kernel_model@_here_

_target_: survcli.models.kernels.pnn.Pnn
priors: [] # one for each class; empty takes their shares of the training rows
losses: [] # a row for each true class and a column for each decision, as in [[0,1],[5,0]]; empty counts errors
