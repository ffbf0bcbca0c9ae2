# 150 irises of three species, from scikit-learn.
defaults:
  - override /model@_global_.model: pnn

_target_: survcli.data.examples.Toy
dataset: iris
