"""Serves workers' NATS requests: grants claims, and records reports, heartbeats and agent memory."""
