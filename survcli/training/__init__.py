"""Fitting: gradient descent on populations of networks, and exact solvers for regressions."""
