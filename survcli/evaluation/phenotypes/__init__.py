"""This package evaluates models that cluster visits."""
