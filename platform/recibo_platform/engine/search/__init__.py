"""Queries across executions: calls by their attributes, and the cost of model requests."""
