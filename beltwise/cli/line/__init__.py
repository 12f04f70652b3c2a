"""Commands that run a line, feed it and operate it."""
