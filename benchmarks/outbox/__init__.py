"""The benchmark of the outbox relay."""
