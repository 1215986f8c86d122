"""Makes asyncio concurrency durable: timeouts and the withdrawal of cancelled calls."""
