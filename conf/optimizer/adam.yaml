# Adam on the full batch.
rule: adam # or sgd or rmsprop
lr: 0.01 # the learning rate
lr_decay: 0 # the step is lr / (1 + lr_decay * iteration)
momentum: 0.9 # Nesterov's, if the rule is sgd
clip: null # the largest norm of a network's gradient
batch_size: null # patients in a step; null is all of them
weight_decay: 0 # decoupled from the gradient, as in AdamW
schedule: constant # or cosine, which falls to 0 over trainer.max_epochs
warmup: 0 # iterations over which the step rises to lr
