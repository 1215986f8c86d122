"""Private SDK modules: durable calls, the runtime protocol that they use, and shared utilities."""
