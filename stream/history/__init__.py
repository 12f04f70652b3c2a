"""Long-format history: tables with a row for each reading of a tag."""
