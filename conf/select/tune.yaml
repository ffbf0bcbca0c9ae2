# Tune any survival model and its loss, as a benchmark does. Trials are compared by their predictions, not by their costs.
_target_: survcli.selection.trials.Tuned
trials: 20 # how many settings are tried
inner_folds: null # on which each is scored; null is the validation set if it has 50 events, and otherwise 3
by: [c_index, ibs] # the scores to add up, of c_index, uno_c, c_td and ibs, which is subtracted
space: {} # as in search.yaml; these keys join or replace those that the model and the loss declare
