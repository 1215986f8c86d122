"""Domain services that change and read the stored state of calls and executions."""
