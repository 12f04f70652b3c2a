"""The running service: sockets and a journal around one pipeline."""
