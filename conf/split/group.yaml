# Whole groups, such as sites, are held out. The saved model never sees the test groups.
_target_: survcli.data.splits.Group
column: ??? # `barcode` takes the site from TCGA's ids
test_groups: [] # empty draws groups at random, to come near the proportions below
train: 700 # the training patients' part
val: 300 # the validation patients' part
test: 550 # the test patients' part
seed: 0 # of the draw
