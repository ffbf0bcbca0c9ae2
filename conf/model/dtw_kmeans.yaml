# k-means on the raw histories under dynamic time warping. It sees no outcome.
defaults:
  - /phenotype_model@_here_

_target_: survcli.models.phenotypes.dtw.DtwKMeans
