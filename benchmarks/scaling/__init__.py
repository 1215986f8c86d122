"""Measures how the throughput of one specialist scales with its replica count."""
