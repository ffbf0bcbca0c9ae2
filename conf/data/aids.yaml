# 1,151 patients of the AIDS Clinical Trials Group's study 320, as scikit-survival ships them. Times are in days.
_target_: survcli.data.examples.Trial
dataset: aids
