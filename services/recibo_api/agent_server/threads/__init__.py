"""Threads, which are conversations with metadata."""
