"""Runs the orchestrator, the ledger and workers on one event loop with a simulated clock."""
