# @package _global_
# Wulczyn et al.'s small network, trained from pixels.
defaults:
  - override /optimizer: rmsprop
  - override /select: cnn_sizes

trainer:
  max_epochs: 100
model:
  _target_: survcli.models.images.patch_cnn.PatchCnn
  channels: 16 # stage i has channels * growth^i
  growth: 1.25 # the factor by which the channels grow
  stages: 4 # how many
  weight_decay: 1 # the penalty on the squared weights
  patches: 16 # of each case in each step
  validation_patches: 64 # of each case, after each epoch
  evaluation_patches: null # of each case in a prediction; null is all of them
  patience: 25 # epochs without a lower validation cost
  brightness: 0.1 # each factor is drawn within 1 ± this, for each patch
  contrast: 0.2 # likewise
  saturation: 0.25 # likewise
  hue: 0.04 # the share of the colour circle
