"""The flows of the conformance suite's workspace. Each delegates once."""

from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from recibo import Capability, delegate
from recibo_testing.conformance.probe import Finding, Inquiry, probe


class ProbeState(TypedDict, total=False):
    inquiry: Inquiry
    finding: Finding


def _build_delegating_graph(capability: Capability[Inquiry, Finding]) -> StateGraph[ProbeState, Any, Any, Any]:
    async def delegate_inquiry(state: ProbeState) -> ProbeState:
        return {"finding": await delegate(capability, state["inquiry"])}

    return StateGraph(ProbeState).add_node("inquire", delegate_inquiry).add_edge(START, "inquire")


default_graph = _build_delegating_graph(probe)
short_timeout_graph = _build_delegating_graph(Capability(probe.name, Inquiry, Finding, timeout=3, attempts=1))
