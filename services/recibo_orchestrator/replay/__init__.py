"""Makes a graph task deterministic when it runs again: call ids, call history and result order."""
