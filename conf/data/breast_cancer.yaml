# 569 breast masses, benign or malignant, from scikit-learn.
defaults:
  - override /model@_global_.model: pnn

_target_: survcli.data.examples.Toy
dataset: breast_cancer
