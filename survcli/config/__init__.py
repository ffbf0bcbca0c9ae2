"""This package turns the command line and the YAML files into typed settings. No other imports Hydra."""
