"""Installs and runs local PostgreSQL, NATS, Redis and Jaeger servers."""
