"""Serves exposed flows and specialists as MCP tools. Imported only if the workspace has `expose` entries."""
