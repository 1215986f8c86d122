"""Measures the latency of the same requests through each public interface."""
