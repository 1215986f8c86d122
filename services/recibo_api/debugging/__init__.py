"""Reads what a developer needs to debug an execution: its steps, tracebacks, model exchanges and fork origin."""
