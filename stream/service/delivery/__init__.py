"""The ways out, and what waits for them."""
