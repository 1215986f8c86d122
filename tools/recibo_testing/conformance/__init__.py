"""The conformance suite for specialists, with its harness, flows and span collector."""
