# An option may choose for the groups listed above its own.
defaults:
  - settings
  - split: holdout
  - optimizer: adam
  - select: grid
  - loss: exponential
  - model: gated
  - data: whas500
  - launcher: local
  - experiment: null
