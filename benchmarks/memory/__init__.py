"""Measures the peak memory of each service under large inputs."""
