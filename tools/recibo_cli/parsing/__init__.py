"""Parses command-line input: shared arguments, execution filters, times, and JSON or YAML documents."""
