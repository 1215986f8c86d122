"""Patches of LangGraph's private names, which `install.py` applies. test_langgraph_patches.py fails if those change.

The patches give each graph task a `TaskContext`, turn `interrupt()` into a question, match subgraphs and `@task`s with
their recorded runs, and restore the state that LangGraph keeps only in memory: untracked values and attempt counts.
"""
