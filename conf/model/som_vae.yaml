# An autoencoder of histories, whose centroids form a self-organising map. It sees no outcome.
defaults:
  - /phenotype_model@_here_

_target_: survcli.models.phenotypes.penalised.SomVae
aim: reconstruct
commitment: 1 # the weights of the penalties
neighbours: 0.1
transitions: 0.1
smoothness: 0.1
