# The split that a public data set came with. If it has no validation set, one is drawn from its training patients.
defaults: [column]
val_share: 0.3
