"""From probabilities to the action of least expected cost."""
