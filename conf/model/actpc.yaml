# Lee and van der Schaar's actor-critic: clusters of visits that share a future.
defaults:
  - /phenotype_model@_here_

_target_: survcli.models.phenotypes.actpc.AcTpc
alpha: 1 # of the entropy, which makes the selector decide
beta: 0.001 # of the penalty that keeps the clusters' predictions apart
gradient: exact # the expectation over clusters; or sampled, as in the paper
