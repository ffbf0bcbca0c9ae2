# A general regression neural network, for the number in data.target.
defaults:
  - /kernel_model@_here_

_target_: survcli.models.kernels.grnn.Grnn
