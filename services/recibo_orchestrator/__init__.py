"""Runs graphs, commits their checkpoints and calls, and publishes delegations."""
