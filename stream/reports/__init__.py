"""What a line did in a period, from its state folder."""
