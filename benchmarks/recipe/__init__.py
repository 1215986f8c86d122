"""The graph flow built by hand, from LangGraph's `AsyncPostgresSaver`, a ledger table and NATS request/reply."""
