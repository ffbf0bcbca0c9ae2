# An autoencoder of histories, whose centroids form a self-organising map. It sees no outcome.
defaults:
  - /phenotype_model@_here_

_target_: survcli.models.phenotypes.penalised.SomVae
aim: reconstruct
commitment: 1 # the weight of that penalty
neighbours: 0.1 # likewise
transitions: 0.1 # likewise
smoothness: 0.1 # likewise
