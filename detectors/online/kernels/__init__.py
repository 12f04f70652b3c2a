"""Kernels that learn from one label, or score one row."""
