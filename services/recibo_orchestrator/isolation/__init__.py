"""Runs the executions that may have crashed an orchestrator in child processes, one execution in each."""
