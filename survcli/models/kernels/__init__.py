"""Kernel networks: one Gaussian unit for each training patient, and no descent."""
