# One hidden layer of sigmoid units, as in Ciampi and Lechevallier's paper. select-architecture takes its grid from `select` instead.
_target_: survcli.models.mlp.Mlp
hidden: 8 # units in the layer
restarts: 10 # the best on the validation set is kept
folds: null # or average one network per fold of the training and validation patients instead
