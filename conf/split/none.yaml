# Fit on everyone. Networks stop on a share of the patients, and nothing is left to test on.
_target_: survcli.data.splits.Everyone
seed: 0 # of the draw of that share
