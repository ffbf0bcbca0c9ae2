# 150 irises of three species, from scikit-learn.
defaults:
  - override /model@_global_.model: pnn

_target_: survcli.data.toy.Toy
dataset: iris
