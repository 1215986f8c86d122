"""A chat agent for measuring the time to first token."""
