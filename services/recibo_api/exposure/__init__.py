"""The flows and specialists that the workspace exposes, and the operations that A2A and MCP share."""
