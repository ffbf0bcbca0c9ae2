# What AC-TPC and its baselines share.
defaults:
  - override /optimizer@_global_.optimizer: visits
  - override /select@_global_.select: clusters

clusters: 4 # the number of phenotypes
force_clusters: false # keep them even if their outcomes do not differ by more than chance
hidden: [16, 50] # the encoder's sizes to try; the best on the validation set is kept
dropout: 0.2 # of the encoder's state
weight_decay: 0.0005 # half of this times the squared weights is added to the mean cost
restarts: 5 # the best on the validation set is kept, and the others show its stability
patience: 10 # epochs without a lower validation cost, in each stage; at least 80 steps
