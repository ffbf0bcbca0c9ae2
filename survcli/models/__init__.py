"""Each option of the `model` group has a file here, with its settings, its network and how it is fitted."""
