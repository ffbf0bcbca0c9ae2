# 137 patients of the Veterans' Administration's lung cancer trial, as scikit-survival ships them. Times are in days.
_target_: survcli.data.examples.Trial
dataset: veterans_lung_cancer
