"""Runs one execution: invokes its graph, opens calls, commits writes and reads results."""
