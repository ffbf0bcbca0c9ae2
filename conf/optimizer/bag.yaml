# What model=bag uses unless told otherwise.
defaults: [adam]
lr: 0.001
batch_size: 128
