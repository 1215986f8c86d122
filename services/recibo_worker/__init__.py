"""The worker service, which runs one specialist or one effect handler. NATS is its only connection to the ledger."""
