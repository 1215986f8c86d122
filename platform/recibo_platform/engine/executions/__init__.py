"""Starts, cancels, retries, signals, forks, migrates and compensates executions."""
