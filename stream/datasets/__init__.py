"""From tables to labelled items, through the same front end and segmenters as the line."""
