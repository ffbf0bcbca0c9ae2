"""Each command has one file here. `finish.py` holds the ending that they share."""
