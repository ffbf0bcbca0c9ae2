"""A predictor is a fitted model with what its predictions need from its training rows, such as their risk groups."""
