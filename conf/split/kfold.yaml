# Cross-validation, with every choice made inside each fold. The saved model is fitted on everyone.
_target_: survcli.data.splits.KFold
folds: 5 # how many
group: null # a column, such as the site, whose groups stay whole; `barcode` takes the site from TCGA's ids
column: null # your own folds, in place of random ones: the column that names each patient's
files: null # or a folder of CLAM's splits_0.csv, splits_1.csv, ...
seed: 0 # of the draw
