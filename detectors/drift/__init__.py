"""Whether the readings have moved from those of training, or a channel has failed, and what would correct that."""
