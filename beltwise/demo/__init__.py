"""The demo: a simulator and the service, each in its own process, and a view of how the line does."""
