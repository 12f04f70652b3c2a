"""Training and certifying models, on arrays or on files."""
