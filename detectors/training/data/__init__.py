"""What training is given, read and checked."""
