# Trees that are boosted on Cox's partial likelihood.
defaults:
  - override /select@_global_.select: tune

_target_: survcli.models.boosting.Boosting
trees: 1000 # the most rounds; cross-validation chooses how many
learning_rate: 0.2 # the share of each tree's step that is taken
depth: 3 # the most splits from a root to a leaf
min_leaf: 5 # the fewest rows in a leaf; null is 0.4 times the square root of the rows, and at least 5
max_features: 0.5 # the share of the terms that a node tries; null is the square root of their number
subsample: 0.7 # the share of the rows that a tree draws, without replacement
splits: random # one random cut in each of those terms, or the best
penalty: 10 # ridge on the leaves: each step is shrunk as if this many more events were expected, and observed
folds: 3 # each has a booster that leaves it out, and the model is their average
