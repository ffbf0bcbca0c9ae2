"""Temporal phenotypes: models that put each visit, given the visits before it, into one of a few clusters."""
