# 442 patients' progression of diabetes after a year, from scikit-learn.
defaults:
  - override /model@_global_.model: grnn

_target_: survcli.data.examples.Toy
dataset: diabetes
