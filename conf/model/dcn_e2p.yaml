# The unclustered network, trained further with a k-means penalty.
defaults:
  - /phenotype_model@_here_

_target_: survcli.models.phenotypes.penalised.Dcn
aim: predict
penalty: 1 # the weight of the k-means penalty
