"""Training a detector on good items alone."""
