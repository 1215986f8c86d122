"""Workloads other than the standard flow, on Recibo only."""
