"""The ways in: plain sockets, and the acknowledged one."""
