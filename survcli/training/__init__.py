"""This package fits models: networks by gradient descent, and regressions by solvers that run to convergence."""
