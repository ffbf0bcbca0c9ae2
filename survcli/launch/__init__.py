"""Running work as SLURM jobs. Only this package imports submitit."""
