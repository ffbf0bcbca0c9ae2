# One hidden layer of sigmoid units. select-architecture takes its grid from `select` instead.
_target_: survcli.models.mlp.Mlp
hidden: 8
restarts: 10 # the best on Vl is kept
folds: null # or average one network per fold of Le instead
