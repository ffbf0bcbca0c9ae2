"""This package evaluates survival curves from visits at landmark times."""
