# Optuna proposes the trials, and each is scored without the test patients.
_target_: survcli.selection.optuna_search.OptunaSearch
trials: 32 # how many settings are tried
batch: 8 # trials that are proposed and trained together, for a table's networks
folds: 3 # on which each is scored
space: {} # as in search.yaml; empty takes usual ranges of depth, hidden, dropout, weight_decay and optimizer.lr
