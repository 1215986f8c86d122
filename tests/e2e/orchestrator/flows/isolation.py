"""Flows whose code crashes, exits or blocks the orchestrator."""

import asyncio
import ctypes
import os
import resource
import signal
import time
from pathlib import Path
from typing import Annotated, Any, TypedDict

from flow_helpers import add_parallel_nodes, build_sequence, delegate_work, send_node_request
from kit import call_external_service, flow, work
from langgraph.func import task
from langgraph.graph import END, StateGraph
from pydantic import BaseModel, field_validator

from recibo import specialist


class CustomBaseError(BaseException):
    pass


ERROR_TYPES = {error.__name__: error for error in (SystemExit, KeyboardInterrupt, CustomBaseError)}


def raise_if_selected(value, location):
    """Raise the error that `value` names, if it also names `location`."""
    if isinstance(value, dict) and value["location"] == location:
        raise ERROR_TYPES[value["error"]](3)


async def run_spawned_task(value, location):
    raise_if_selected(value, location)


@specialist(work)
async def handle_work(job, ctx):
    raise_if_selected(job.value, "handler")
    await asyncio.create_task(run_spawned_task(job.value, "handler's task"))
    return await call_external_service("work", "work", job, ctx)


@flow
def healthy():
    async def send_request(state):
        await send_node_request(state["tag"], "node")

    async def delegate_once(state):
        return {"log": [await delegate_work(state["tag"], "work")]}

    return build_sequence(send_request, delegate_once)


@flow
def delegates():
    async def delegate_once(state):
        return {"log": [await delegate_work(state["tag"], "work", state.get("value"))]}

    return build_sequence(delegate_once)


@flow
def crashes():
    async def write_log(state):
        return {"log": ["first"]}

    async def crash_process(state):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        match await send_node_request(state["tag"], "node"):
            case "SIGSEGV":
                ctypes.string_at(0)
            case "SIGKILL":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit code 0":
                os._exit(0)

    return build_sequence(write_log, crash_process)


def reduce_update(_, update):
    raise_if_selected(update, "reducer")
    return update


class RaisingState(TypedDict, total=False):
    value: Any
    update: Annotated[Any, reduce_update]


@flow
def raises():
    @task
    async def run_functional_task(value):
        raise_if_selected(value, "functional task")

    async def run_async_node(state):
        raise_if_selected(state["value"], "async node")
        await asyncio.create_task(run_spawned_task(state["value"], "awaited task"))
        await run_functional_task(state["value"])
        await asyncio.wait([asyncio.create_task(run_spawned_task(state["value"], "unawaited task"))])
        return {"update": state["value"]}

    def run_sync_node(state):
        raise_if_selected(state["value"], "sync node")

    def route_sync(state):
        raise_if_selected(state["value"], "sync edge")
        return END

    async def route_async(state):
        raise_if_selected(state["value"], "async edge")
        return END

    graph = add_parallel_nodes(StateGraph(RaisingState), run_async_node, run_sync_node)
    return graph.add_conditional_edges("run_sync_node", route_sync).add_conditional_edges("run_sync_node", route_async)


class ValidatedState(BaseModel):
    value: Any = None

    @field_validator("value")
    @classmethod
    def validate_value(cls, value):
        raise_if_selected(value, "validator")
        return value


@flow
def validates():
    return build_sequence(("skip", lambda state: None), state=ValidatedState)


@flow
def blocks():
    async def block_event_loop(state):
        await send_node_request(state["tag"], "node")
        while not Path(state["value"]).exists():
            time.sleep(0.5)

    return build_sequence(block_event_loop)
