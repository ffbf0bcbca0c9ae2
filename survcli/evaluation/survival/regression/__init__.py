"""These analyses describe a fitted regression: its hazard ratios, its joint tests and its equation."""
