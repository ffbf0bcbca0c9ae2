# An autoencoder of histories, with a k-means penalty. It sees no outcome.
defaults:
  - /phenotype_model@_here_

_target_: survcli.models.phenotypes.penalised.Dcn
aim: reconstruct
penalty: 1 # the weight of the k-means penalty
