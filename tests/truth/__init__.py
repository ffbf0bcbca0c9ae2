"""Simulations with a known truth. `python -m tests.truth` runs them in full, and prints the manual's table."""
