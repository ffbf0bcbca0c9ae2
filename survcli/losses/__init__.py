"""Losses: what to minimise, and how the outputs of a network become risks and survival curves."""
