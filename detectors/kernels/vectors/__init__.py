"""The vector type, and the arithmetic on it that all kernels share."""
