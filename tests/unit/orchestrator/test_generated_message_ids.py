"""The id that `add_messages` generates inside a node is not part of a `@task`'s input."""

import asyncio
from uuid import UUID

import pytest
from langchain_core.messages import HumanMessage
from langgraph.func import entrypoint, task
from langgraph.graph import add_messages

from recibo import perform
from recibo.testing import Mesh
from tests.support.chat.flows import Bank, Payment, wire


@task
async def wire_invoice(messages):
    return await perform(wire, Payment(invoice=messages[0].content))


@pytest.mark.parametrize("build_message", [lambda text: HumanMessage(text, id=None), lambda text: ("user", text)])
def test_concurrent_tasks_match_their_recorded_runs(build_message):
    @entrypoint()
    async def flow(request):
        return await asyncio.gather(*(wire_invoice(add_messages([], [build_message(text)])) for text in "AB"))

    bank = Bank()
    with Mesh(flows={"flow": flow}, handlers=bank.build_handlers()) as mesh:
        run = mesh.start("flow", {})
        while mesh.questions:
            mesh.approve(mesh.questions[-1], by="bo")
        assert (run.status, sorted(bank.transfers)) == ("completed", ["wire A", "wire B"])
        assert UUID(add_messages([], [build_message("outside a flow")])[0].id).version == 4
