"""Measures how much the database grows for long conversations, a large file and the standard flow."""
