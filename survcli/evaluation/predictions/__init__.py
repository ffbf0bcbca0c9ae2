"""The rows of predictions.csv as typed values, with a class for each kind of outcome."""
