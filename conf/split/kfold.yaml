# Cross-validation, with every choice made inside each fold. The saved model is fitted on everyone.
_target_: survcli.data.splits.KFold
folds: 5
seed: 0
