"""Turns a folder of slides or embeddings, and a table of cases, into a cohort."""
