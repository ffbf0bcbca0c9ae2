# RMSprop, as Wulczyn et al. use it.
defaults: [adam]
rule: rmsprop
lr: 0.002
lr_decay: 0.03
batch_size: 8
