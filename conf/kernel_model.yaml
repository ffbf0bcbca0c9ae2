# What the kernel networks share. They store their training patients.
defaults:
  - override /select@_global_.select: sigma

scaling: sd # or range
sigma: [] # the widths to try; empty is 34 of them, a third of an octave apart
per_variable: false # then give each covariate a width of its own
shrinkage: 4 # of those widths towards the common one
