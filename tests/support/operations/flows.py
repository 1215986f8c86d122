import operator
from typing import Annotated, Any, TypedDict

from kit import Done, Job, flow
from langgraph.graph import END, START, StateGraph

from recibo import Approval, Capability, Effect, ask, delegate, perform, record, wait_for


class State(TypedDict, total=False):
    steps: list[dict[str, Any]]
    note: str
    """A string that is short enough to be stored inline in a checkpoint's JSON."""
    results: Annotated[list[Any], operator.add]


async def execute_step(do, tag, value=None, key=None, approval=None, **options):
    match do:
        case "ask":
            return await ask(value, str)
        case "ask_number":
            return await ask(value, int)
        case "wait_for":
            return await wait_for("go", str)
        case "record":
            return await record("kept", lambda: value)
        case "work":
            return (await delegate(Capability(do, Job, Done, backoff=0.05), Job(tag=tag, value=value))).value
    contract = Effect(do, Job, Done, backoff=0.05, approval=approval and Approval(**approval), **options)
    return (await perform(contract, Job(tag=tag, value=value), key=key)).value


@flow
def steps():
    """Write one checkpoint for each call, so that a call that a restore erased is repeated with a different id."""

    async def take(state):
        return {"results": [await execute_step(**state["steps"][len(state["results"])])]}

    def select_next_node(state):
        return "take" if len(state["results"]) < len(state["steps"]) else END

    return StateGraph(State).add_node(take).add_edge(START, "take").add_conditional_edges("take", select_next_node)
