"""Relays the starts and signals that applications commit to an outbox table in their own databases."""
