"""Measures how cost grows with load and data size, at one size and at ten times that size."""
