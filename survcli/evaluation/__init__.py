"""What every analysis stands on: typed predictions, their metrics, the one way to compare them, and the predictors."""
