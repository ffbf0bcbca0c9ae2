# Random search, for model=deepsurv. A list is drawn from evenly, and a range uniformly or on the log scale.
_target_: survcli.selection.random_search.Search
trials: 24 # how many settings are drawn
folds: 3 # on which each is scored
space:
  model.depth: [1, 2, 3]
  model.hidden: [16, 32]
  model.activation: [relu, selu]
  model.dropout: { low: 0, high: 0.4 }
  model.weight_decay: { low: 1, high: 100, log: true }
  optimizer.rule: [adam, sgd]
  optimizer.lr: { low: 0.005, high: 0.1, log: true }
  optimizer.lr_decay: { low: 0.0001, high: 0.01, log: true }
  optimizer.clip: [1, 5]
