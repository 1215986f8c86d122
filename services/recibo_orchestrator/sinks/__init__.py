"""Delivers execution events from the outbox to sinks.

This package is in the orchestrator because a sink's `handler` is user code. The orchestrator already imports the
workspace's modules, whereas the API and the ledger never do.
"""
