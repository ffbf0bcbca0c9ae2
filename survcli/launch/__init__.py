"""A launcher runs a command, here or as SLURM jobs. Only this package knows of ranks, requeues and dry runs."""
