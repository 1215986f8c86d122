"""Calls the HTTP API for commands: queries, execution reports, live following and bulk operations."""
