defaults:
  - settings
  - split: holdout
  - data: whas500
  - optimizer: adam
  - select: grid
  - loss: exponential
  - model: mlp
  - experiment: null
