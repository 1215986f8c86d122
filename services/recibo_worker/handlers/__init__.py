"""Built-in handlers that `recibo.yaml` declares: agents, MCP servers and remote services."""
