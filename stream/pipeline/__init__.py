"""The pipeline and its state. Nothing here does I/O or reads a clock."""
