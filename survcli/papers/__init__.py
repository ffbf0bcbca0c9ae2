"""This package holds the analyses that `survcli reproduce` repeats, with their published figures."""
