"""The evaluation of survival predictions."""
