# Ciampi and Lechevallier's grid, for model=gated or model=mlp.
_target_: survcli.selection.grid.Grid
hidden: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] # the widths to try
restarts: 10 # of each width
bias: true # train the grid again on the training and validation patients, to measure the bias of choosing on the test set
