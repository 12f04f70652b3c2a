"""What comes back from the line: labels, the rates that they reveal, and drift."""
