# Your own split, in a column that holds train, val or test.
_target_: survcli.data.splits.Column
column: split
seed: 0
