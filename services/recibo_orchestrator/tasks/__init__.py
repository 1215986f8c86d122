"""Runs the code of one graph task: the runtime behind its durable calls, asyncio tasks and timeouts."""
