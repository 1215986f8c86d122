"""Stores calls and their state transitions: compare-and-set saves, the fenced commit and business keys."""
