# Your own split, in a column that holds train, val or test.
_target_: survcli.data.splits.Column
column: split # its name
val_share: 0 # of the training patients, to set aside if the column marks none as val
seed: 0 # of that draw
