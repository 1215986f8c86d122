"""Periodic jobs: timers, lease expiry, finalization, child executions, cleanup and metric rollups."""
