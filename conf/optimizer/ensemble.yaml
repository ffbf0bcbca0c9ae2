# What model=ensemble uses unless told otherwise. A cohort smaller than the batch is one full batch.
defaults: [adam]
lr: 0.02
batch_size: 8192
