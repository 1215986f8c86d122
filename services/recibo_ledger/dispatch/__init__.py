"""Sends queued calls to workers: outbox relay, JetStream queues, admission and circuit breakers."""
