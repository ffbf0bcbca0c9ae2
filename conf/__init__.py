"""The Hydra config groups, installed as `survcli.conf`."""
