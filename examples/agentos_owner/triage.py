"""The specialist: a LangGraph graph that runs once for each call, with no checkpoints."""

from typing import Any, TypedDict

from langgraph.graph import START, StateGraph
from tickets import triage

from recibo import Context, graph_specialist


class State(TypedDict, total=False):
    text: str
    team: str
    urgent: bool


def route(state: State) -> State:
    is_billing_issue = any(word in state["text"].lower() for word in ("charge", "invoice", "refund"))
    return {"team": "billing" if is_billing_issue else "support"}


def rank(state: State) -> State:
    return {"urgent": state["team"] == "billing" and "twice" in state["text"].lower()}


def build_graph(ctx: Context) -> StateGraph[State, Any, Any, Any]:
    print(f"Triage for {ctx.conversation_id}", flush=True)
    return StateGraph(State).add_sequence([route, rank]).add_edge(START, "route")


handler = graph_specialist(triage, build_graph)
