"""The ways in which a model is evaluated. Each gathers predictions, and hands them to the analyses."""
