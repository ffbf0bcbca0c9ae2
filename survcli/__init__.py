"""A command-line experiment runner for neural survival analysis."""

__version__ = "0.1.0"
