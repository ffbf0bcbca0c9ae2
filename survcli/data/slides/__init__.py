"""Whole slides and their embeddings: from a folder and a table of cases to files of patches."""
