"""A payment effect with a recording handler, and builders of the graphs that the tests of repeated requests run."""

import contextlib
from typing import TypedDict

from langgraph.graph import START, StateGraph

from recibo import Capability, Effect, perform
from recibo.testing import Mesh

pay = Effect("pay", str, int)
refund = Effect("refund", str, bool)
notify = Effect("notify", str, int, repeatable=True)
check = Capability("check", str, str)


class State(TypedDict, total=False):
    results: list


def build_graph(*nodes):
    """Return an uncompiled graph that runs `nodes` in sequence."""
    named_nodes = [(f"step_{index}", node) for index, node in enumerate(nodes)]
    return StateGraph(State).add_sequence(named_nodes).add_edge(START, "step_0")


@contextlib.contextmanager
def open_mesh(flow, *, replay=True, **other_flows):
    """Yield a test mesh that has `flow` as 'main', and the list of the inputs that `pay` and `notify` applied."""
    payments = []

    def record_payment(invoice, ctx):
        payments.append(invoice)
        return len(payments)

    handlers = {pay: record_payment, notify: record_payment, refund: lambda *_: True, check: lambda text, ctx: text}
    with Mesh(flows={"main": flow, **other_flows}, handlers=handlers, replay=replay) as mesh:
        yield mesh, payments


async def pay_invoice(state=None):
    return {"results": [await perform(pay, "A")]}


async def raise_connection_error(state=None):
    raise ConnectionError("The application database is unavailable.")


async def pay_and_raise(state=None):
    await pay_invoice()
    await raise_connection_error()
