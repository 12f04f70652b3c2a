"""What travels on the sockets, and how the sockets are opened. docs/protocol.md is the contract."""
