# What model=gated uses unless told otherwise.
defaults: [adam]
lr: 0.03
