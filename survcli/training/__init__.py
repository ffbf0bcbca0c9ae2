"""Networks are trained here, by gradient descent in Lightning. Regressions are fitted in `survcli.solvers`."""
