"""Commands that make, use and explain a model."""
