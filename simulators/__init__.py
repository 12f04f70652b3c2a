"""Simulated lines, whose true densities are known."""
