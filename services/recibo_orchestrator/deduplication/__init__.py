"""Prevents a retry loop or a repeated tool call from applying an effect twice."""
