# One hidden layer of sigmoid units. select-architecture takes its grid from `select` instead.
_target_: survcli.models.mlp.Mlp
hidden: 8
restarts: 10
