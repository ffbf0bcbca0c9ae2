"""Ways of choosing an architecture on the validation patients."""
