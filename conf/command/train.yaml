defaults:
  - settings
  - split: holdout
  - data: whas500
  - optimizer: adam
  - select: grid
  - loss: cox
  - model: ensemble
  - experiment: null
