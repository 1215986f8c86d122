"""Renders executions, calls and questions for a terminal."""
