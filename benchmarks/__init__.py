"""Benchmarks of Recibo and of comparable systems. docs/reference/performance.md describes the method."""
