# What model=bag uses unless told otherwise.
defaults: [adam]
lr: 0.0003
batch_size: 128
