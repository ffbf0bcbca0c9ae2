# What model=recurrent uses unless told otherwise. A batch is all the visits of this many patients.
defaults: [adam]
lr: 0.01
batch_size: 256
