"""What the service keeps on disk, and reads back."""
