"""The ledger service: grants claims, records results, relays the outbox and enforces deadlines."""
