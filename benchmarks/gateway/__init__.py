"""Measures the latency, CPU time and memory that the gateway adds to a model request."""
