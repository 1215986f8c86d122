"""Loads and validates the workspace's flows, plans, input types and context schemas."""
