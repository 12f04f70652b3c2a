"""Training in passes: a survey draws a sample, which chooses the model, and all the items then refine it."""
