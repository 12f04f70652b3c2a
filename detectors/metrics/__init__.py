"""How good some decisions or scores are. A figure that the items cannot give, as with one class, is NaN."""
