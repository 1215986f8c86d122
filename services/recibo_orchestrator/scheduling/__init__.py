"""Decides which executions are in this process's memory: acquisition, wake-up and eviction."""
