"""Connects LangGraph to the ledger: checkpointer, serializer, store, interrupts and patches."""
