"""Learning while the line runs."""
