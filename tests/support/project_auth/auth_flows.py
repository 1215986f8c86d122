"""The graphs of the tests of a project's `Auth` handlers."""

import contextlib
from typing import Any, TypedDict

import anyio
from kit import Job, call_external_service, flow, pay_approved
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from recibo import perform


class State(TypedDict, total=False):
    tag: str
    result: Any


def build_graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


def describe_caller(config):
    values = config["configurable"]
    user = values["langgraph_auth_user"]
    return {
        "identity": values["langgraph_auth_user_id"],
        "plan": values.get("plan"),
        "has_credential": user.get("upstream") == f"upstream-credential-of-{user.identity}",
    }


@flow
def whoami():
    return build_graph(lambda state, config: {"result": describe_caller(config)})


@flow
def internal():
    return build_graph(lambda state: {})


@flow
def waits():
    def ask_then_describe(state, config):
        interrupt("Continue?")
        return {"result": describe_caller(config)}

    return build_graph(ask_then_describe)


@flow
def built():
    @contextlib.asynccontextmanager
    async def make_graph(config):
        async def ask_then_describe(state):
            await call_external_service("built", "node", Job(tag=state["tag"]))
            interrupt("Continue?")
            return {"result": describe_caller(config)}

        async with anyio.create_task_group() as group:  # An MCP client has one, which must exit in its own task.
            group.start_soon(anyio.sleep_forever)
            yield build_graph(ask_then_describe)
            group.cancel_scope.cancel()

    return make_graph


@flow
def pays():
    async def pay(state):
        return {"result": (await perform(pay_approved, Job(tag=state["tag"]))).tag}

    return build_graph(pay)


@flow
def fails():
    def fail(state, config):
        raise ConnectionError(f"The server rejected {config['configurable']['langgraph_auth_user'].upstream}")

    return build_graph(fail)
