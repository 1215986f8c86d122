"""Takes part in the transactions of an application's own PostgreSQL database: the outbox, and transactional effects."""
