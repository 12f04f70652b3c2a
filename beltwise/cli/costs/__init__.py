"""Commands that say what decisions cost, and tune them."""
