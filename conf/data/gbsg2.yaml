# 686 patients of the German Breast Cancer Study Group's trial, as scikit-survival ships them. Times are in days.
_target_: survcli.data.examples.Trial
dataset: gbsg2
