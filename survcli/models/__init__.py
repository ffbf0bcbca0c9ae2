"""The options of the `model` group, one per file."""
