"""Ways to marginalise missing features: a quick one, one that is always sound, and one for diagonals."""
