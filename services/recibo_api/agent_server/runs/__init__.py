"""Runs, which are segments of executions. Only `routes` and `wire_format` depend on the HTTP protocol."""
