"""Two ways to marginalise missing features: a quick one, and one that is always sound."""
