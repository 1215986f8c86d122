"""Reads the stored checkpoints of threads, without importing user code."""
