# Adam on the full batch.
rule: adam
lr: 0.01
lr_decay: 0
batch_size: null
