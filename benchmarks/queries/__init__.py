"""Queries across executions and reconciliation, on a large ledger."""
