"""Startup code for the DBOS processes.

The workflows and steps are synchronous, because DBOS runs every query of an async function on another thread.
"""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import uvloop
from dbos import DBOS

from benchmarks.http_frontend import serve_flow
from benchmarks.standard import Order, Receipt


def launch_dbos(executor_id: str, queues: list[str]) -> None:
    """Start DBOS in this process, and dequeue work only from `queues`."""
    DBOS(
        config={
            "name": "bench",
            "system_database_url": os.environ["POSTGRES_URL"],
            # A worker dequeues only the work that a process with the same application version enqueued.
            "application_version": "1",
            "executor_id": executor_id,
            "enable_otlp": False,
            "log_level": "WARNING",
            "sys_db_pool_size": 20,
            "db_engine_kwargs": {"pool_pre_ping": False},
        }
    )
    DBOS.listen_queues(queues)
    DBOS.launch()


def serve_on_threads(flow: Callable[[Order], Receipt], thread_count: int) -> None:
    with ThreadPoolExecutor(thread_count) as pool:
        uvloop.run(serve_flow(lambda order: asyncio.wrap_future(pool.submit(flow, order))))
