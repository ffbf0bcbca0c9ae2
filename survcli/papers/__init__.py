"""The analyses that `survcli reproduce` repeats, with their published figures."""
