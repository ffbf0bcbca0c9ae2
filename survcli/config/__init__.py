"""From the command line and the YAML files to typed settings. Only this package imports Hydra."""
