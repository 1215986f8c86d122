"""The API service: starts and reads executions and accepts decisions, over HTTP, A2A and MCP."""
