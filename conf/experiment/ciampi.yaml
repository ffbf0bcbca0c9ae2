# @package _global_
# The paper's settings. Its step sizes and batch size are not known to us.
defaults:
  - override /model: mlp
  - override /loss: exponential
  - override /optimizer: robbins_monro

select:
  hidden: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  restarts: 10
trainer:
  max_epochs: 300
