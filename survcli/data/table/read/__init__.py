"""A file or a DataFrame is read into a `Frame`, which keeps whatever types the source declared."""
