# Ciampi and Lechevallier's grid, for model=mlp.
_target_: survcli.selection.grid.Grid
hidden: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
restarts: 10
bias: true # train the grid again on Le, to measure the bias of choosing on Ts
