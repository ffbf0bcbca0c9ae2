# What the DeepSurv paper's seven data sets share.
_target_: survcli.data.examples.Published
url: https://raw.githubusercontent.com/jaredleekatzman/DeepSurv/41eed003e5b892c81e7855e400861fa7a2d9da4f/experiments/data
root: null # a folder that already holds the file; otherwise it is downloaded to data/downloads
time_unit: null # days, months or years, where the paper states it
treatment: null # the column of the arm, where the set has one
