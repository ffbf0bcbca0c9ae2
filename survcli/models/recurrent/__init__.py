"""A recurrent network reads a patient's visits. The phenotype models build on its encoder and its trainer."""
