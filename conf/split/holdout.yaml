# At random, by patient, stratified by event. The sizes are proportions: these are the paper's.
_target_: survcli.data.splits.Holdout
train: 700
val: 300
test: 550
seed: 0
