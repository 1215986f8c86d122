"""Read-only access to executions, conversations and the workspace, and long polling."""
