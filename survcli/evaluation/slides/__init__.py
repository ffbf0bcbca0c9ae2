"""What the evaluation of a slide model adds to that of survival."""
