# k-means on the unclustered network's predictions.
defaults:
  - /phenotype_model@_here_

_target_: survcli.models.phenotypes.k_means.KmE2p
space: y
