"""The mathematics: densities, statistics, training, learning and decisions."""
