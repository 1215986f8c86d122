"""The untracked fields of a Pydantic or dataclass state are not stored in a subgraph input or a `Send`."""

import dataclasses
from typing import Annotated

import pytest
from langgraph.channels import UntrackedValue
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel

from recibo import ask
from recibo.testing import Mesh


class ModelState(BaseModel):
    length: int = 0
    token: Annotated[str | int, UntrackedValue] = ""


@dataclasses.dataclass(frozen=True, slots=True)
class DataclassState:
    length: int = 0
    token: Annotated[str | int, UntrackedValue] = ""


class Output(BaseModel):
    length: int


def build_graph(schema, location, token):
    async def write_token(state):
        return {"token": token}

    async def wait_for_answer(state):
        await ask("Go on?", str)

    async def read_token(state):
        await wait_for_answer(state)
        return {"length": len(str(state.token))}

    subgraph = StateGraph(schema).add_node(read_token).add_edge(START, "read_token").compile()

    async def invoke_subgraph(state):
        return await subgraph.ainvoke(state)

    graph = StateGraph(schema, output_schema=Output).add_node(write_token).add_edge(START, "write_token")
    if location in ("invoked", "node"):
        return graph.add_node("inner", invoke_subgraph if location == "invoked" else subgraph).add_edge(
            "write_token", "inner"
        )
    if location == "pending send":
        graph.add_node(wait_for_answer).add_edge(START, "wait_for_answer")
    return graph.add_node(read_token).add_conditional_edges("write_token", lambda state: [Send("read_token", state)])


@pytest.mark.parametrize("token", ["hunter2", 42], ids=["in memory", "parked"])
@pytest.mark.parametrize("location", ["invoked", "node", "send", "pending send"])
@pytest.mark.parametrize("schema", [ModelState, DataclassState])
def test_an_untracked_field_reaches_the_node_and_is_not_checkpointed(schema, location, token):
    with Mesh(flows={"flow": build_graph(schema, location, token)}) as mesh:
        run = mesh.start("flow")
        while mesh.questions:
            mesh.answer("yes")
        assert run.output == {"length": len(str(token))}
        database_dump = repr(vars(mesh._driver.scheduler.database._tables))
    assert ("Go on?" in database_dump, "hunter2" in database_dump) == (True, False)
