"""Where items begin and end. Each kind of segmenter has one file, and a line in `kinds.py`."""
