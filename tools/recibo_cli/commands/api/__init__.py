"""The commands that call the HTTP API of a running mesh."""
