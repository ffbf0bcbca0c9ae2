# For the kernel networks, which choose among model.sigma as they are fitted.
_target_: survcli.selection.study.OwnChoice
