"""Step 1: from a file or a DataFrame to a `Frame`, which keeps whatever types the source declared."""
