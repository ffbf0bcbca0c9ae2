"""`survcli benchmark`: its plan, its fits, and the same tables for a sweep."""
