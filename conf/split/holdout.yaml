# At random, by patient, stratified by event. The sizes are proportions: these are the paper's.
_target_: survcli.data.splits.Holdout
train: 700 # the training patients' part
val: 300 # the validation patients' part
test: 550 # the test patients' part
seed: 0 # of the draw
