"""The graph that Aegra loads. This module runs in Aegra's virtual environment, so it can't import Recibo."""

import asyncio
import os
from functools import cache

import nats
from langgraph.runtime import get_runtime
from nats.aio.client import Client

from benchmarks.garbage_collection import tune_garbage_collector
from benchmarks.graph import build_graph
from benchmarks.standard import Order, Receipt


@cache
def connect_nats() -> asyncio.Task[Client]:
    """Return the task that opens the process's one connection. The first call must be on Aegra's event loop."""
    return asyncio.create_task(nats.connect(os.environ["NATS_URL"]))


async def call_worker(name: str, order: Order) -> bytes:
    task = get_runtime().execution_info
    assert task is not None
    # Aegra passes the request's input to the first node without validation.
    payload = Order.model_validate(order).model_dump_json().encode()
    client = await connect_nats()
    return (await client.request(f"recipe.{name}", payload, timeout=60, headers={"key": task.task_id})).data


async def review(order: Order) -> Order:
    return Order.model_validate_json(await call_worker("review", order))


async def charge(order: Order) -> Receipt:
    return Receipt.model_validate_json(await call_worker("charge", order))


graph = build_graph(review, charge).compile()
tune_garbage_collector()
