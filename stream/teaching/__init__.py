"""Training on recordings of a feed, through the same front end and segmenters as the line."""
