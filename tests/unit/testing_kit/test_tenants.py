"""The test kit separates tenants, and a node can read its tenant."""

from typing import Any, TypedDict

import pytest
from langgraph.graph import START, StateGraph

from recibo import Effect, InvalidPayload, UsageError, get_tenant, perform, run_flow
from recibo.testing import Mesh

pay = Effect("pay", str, str)


class State(TypedDict, total=False):
    value: Any
    text: str


def build_graph(node, **options):
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile(**options)


def test_tenants_share_no_conversation_business_key_or_subgraph_thread():
    subgraph = build_graph(lambda state: {}, checkpointer=True)

    async def read_shared_data(state, config):
        config = config | {"configurable": config["configurable"] | {"thread_id": "shared"}}
        stored = await subgraph.ainvoke({"text": state["text"]} if "text" in state else {"value": 0}, config)
        return {"value": stored.get("text")}

    async def pay_once(state):
        return {"value": [state["value"], await perform(pay, "a", key="a"), (await run_flow("child", {}))["value"]]}

    graph = StateGraph(State).add_sequence([read_shared_data, pay_once]).add_edge(START, "read_shared_data")
    flows = {"f": graph, "child": build_graph(lambda state: {"value": get_tenant()})}
    with Mesh(flows=flows, handlers={pay: lambda input, ctx: str(ctx.tenant)}) as mesh:
        mesh.start("f", {"text": "secret"}, conversation_id="c", tenant="acme")
        assert mesh.start("f", tenant="acme").output == {"value": ["secret", "acme", "acme"]}
        for tenant in ("globex", None):
            assert mesh.start("f", conversation_id="c", tenant=tenant).output == {"value": [None, str(tenant), tenant]}
        with pytest.raises(InvalidPayload, match="`tenant` is 'a:b'"):
            mesh.start("f", tenant="a:b")


def test_get_tenant_needs_a_node():
    with pytest.raises(UsageError, match=r"ctx\.tenant"):
        get_tenant()
