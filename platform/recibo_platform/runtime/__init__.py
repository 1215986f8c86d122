"""The service process: start-up, health probes, background tasks, threads and shutdown."""
