# Each kind of network is fitted on every fold of the training and validation patients; the model is their average.
defaults:
  - override /optimizer@_global_.optimizer: ensemble
  - override /loss@_global_.loss: time_varying

_target_: survcli.models.ensemble.Ensemble
folds: null # null is 8, or 5 beyond 5,000 rows and 3 beyond 20,000
steps: 60 # of the optimizer, for up to 512 rows; they grow as the square root of the rows, within trainer.max_epochs
temperature: 1 # the higher, the more evenly the kinds share the average, whatever their cross-validated costs
many_rows: 20000 # beyond this many training and validation rows, the `large` kinds replace the others; null is never
# The networks. Half of each penalty times its squared weights is added to the summed cost, so it fades as a cohort grows.
kinds:
  - { name: linear, views: clipped, linear_penalty: 30 }
  - { name: fading linear, views: clipped, linear_penalty: 15, fades: true }
  - { name: sparse linear, views: ranked, linear_penalty: 8, gate_penalty: 5 }
  - { name: additive, views: piecewise, linear_penalty: 30, gate_penalty: 3 }
  - { name: one layer, views: clipped, layers: [16], activation: smooth_abs, linear_penalty: 30, layer_penalty: 5, gate_penalty: 8 }
  - { name: one sparse layer, views: clipped, layers: [16], activation: smooth_abs, linear_penalty: 30, layer_penalty: 6, gate_penalty: 20 }
  - { name: two layers, views: ranked, layers: [16, 16], linear_penalty: 30, layer_penalty: 6, gate_penalty: 8 }
  - { name: two ReLU layers, views: ranked, layers: [16, 16], activation: relu, linear_penalty: 30, layer_penalty: 6, gate_penalty: 8 }
  - { name: two ReLU layers on ramps, views: piecewise, layers: [16, 16], activation: relu, linear_penalty: 30, layer_penalty: 12, gate_penalty: 8 }
  - { name: ridge, large: true, views: ranked, linear_penalty: 300 }
  - { name: smooth, large: true, views: ranked, layers: [16, 16], linear_penalty: 100, layer_penalty: 4, gate_penalty: 40 }
  - { name: ReLU on ramps, large: true, views: piecewise, layers: [24, 16], activation: relu, linear_penalty: 30, layer_penalty: 6, gate_penalty: 10 }
