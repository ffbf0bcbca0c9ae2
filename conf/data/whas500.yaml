# 500 patients of the Worcester Heart Attack Study, as scikit-survival ships them. Times are in days.
_target_: survcli.data.examples.Whas500
