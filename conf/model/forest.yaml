# A random survival forest.
defaults:
  - override /select@_global_.select: tune

_target_: survcli.models.forest.Forest
trees: 200 # for each cause
depth: null # the most splits from a root to a leaf; null is any number
min_leaf: null # the fewest rows in a leaf; null is 0.4 times the square root of the rows, and at least 5
max_features: null # the share of the terms that a node tries; null is the square root of their number
subsample: 0.632 # the share of the patients that a tree draws, without replacement
splits: best # or random, which tries one random cut in each of those terms
