"""Assistants, which are versioned configs and contexts for a flow."""
