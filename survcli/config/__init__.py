"""From the command line and the YAML files to typed settings. No other package imports Hydra."""
