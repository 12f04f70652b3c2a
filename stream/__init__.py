"""Frames on their way to decisions: the pipeline, and the files and sockets that feed it."""
