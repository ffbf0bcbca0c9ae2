"""A kernel network has one Gaussian unit for each training patient. Fitting it means choosing their width, σ."""
