"""Structured logging and OpenTelemetry tracing."""
