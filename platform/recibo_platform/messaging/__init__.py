"""The NATS connection, message bus and user permissions."""
