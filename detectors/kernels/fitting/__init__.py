"""From frames to statistics, and from statistics to factors."""
