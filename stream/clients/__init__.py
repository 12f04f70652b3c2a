"""Clients of the acknowledged socket."""
