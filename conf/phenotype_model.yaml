# What AC-TPC and its baselines share.
defaults:
  - override /optimizer@_global_.optimizer: visits
  - override /select@_global_.select: clusters

clusters: 4 # K
force_clusters: false # keep them even if their outcomes do not differ by more than chance
hidden: [16, 50] # the encoder's sizes to try; the best on Vl is kept
dropout: 0.2 # of z
weight_decay: 0.0005 # half of this times the squared weights is added to the mean cost
restarts: 5 # the best on Vl is kept, and the others show its stability
patience: 10 # epochs without a lower cost on Vl, in each stage; at least 80 steps
