"""What survcli keeps on disk: run folders, sweeps, saved models and prepared cohorts, with their formats."""
