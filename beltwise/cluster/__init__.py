"""Many machines, through Ray. It places and restarts; frames and decisions stay on ZeroMQ."""
