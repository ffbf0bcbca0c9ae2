"""Each command's choice of defaults."""
