"""What surrounds an analysis: its config, its prepared data, its folder and its MLflow run."""
