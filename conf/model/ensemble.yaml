# Each kind of network is fitted on every fold of Le; the model is their average.
defaults:
  - override /optimizer@_global_.optimizer: ensemble

_target_: survcli.models.ensemble.Ensemble
folds: 8
temperature: 10 # a kind's share falls by a factor of e for each this much of cross-validated cost
# Half of each penalty times its squared weights is added to the summed cost, so it fades as a cohort grows.
kinds:
  - { name: sparse linear, views: ranked, linear_penalty: 10, gate_penalty: 3 }
  - { name: additive, views: piecewise, linear_penalty: 30, gate_penalty: 2 }
  - { name: one layer, views: ranked, layers: [16], linear_penalty: 30, layer_penalty: 10, gate_penalty: 3 }
  - { name: one ReLU layer, views: clipped, layers: [32], activation: relu, linear_penalty: 30, layer_penalty: 10 }
  - { name: two layers, views: ranked, layers: [24, 24], linear_penalty: 30, layer_penalty: 8, gate_penalty: 3 }
  - { name: two layers with dropout, views: clipped, layers: [32, 32], dropout: 0.1, linear_penalty: 30, layer_penalty: 3, gate_penalty: 3 }
