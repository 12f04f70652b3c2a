"""Readings of single tags, and how they become frames."""
