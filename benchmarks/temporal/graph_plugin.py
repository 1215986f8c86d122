"""The graph flow on Temporal's LangGraph plugin, which runs each node as an activity.

The nodes are module-level functions, because the plugin identifies a node by its qualified name. The plugin sends the
state as untyped JSON, so each node validates the order.
"""

from temporalio.langgraph import LangGraphPlugin

from benchmarks.graph import connect_nodes
from benchmarks.standard import Input, Order, Output, State
from benchmarks.temporal.activities import ACTIVITY_OPTIONS, charge, review

GRAPH_NAME = "standard"


async def review_node(state: State) -> Input:
    return {"order": await review(Order.model_validate(state["order"]))}


async def charge_node(state: State) -> Output:
    return {"receipt": await charge(Order.model_validate(state["order"]))}


def create_plugin() -> LangGraphPlugin:
    graph = connect_nodes(review_node, charge_node, {"execute_in": "activity"})
    return LangGraphPlugin(graphs={GRAPH_NAME: graph}, default_activity_options=ACTIVITY_OPTIONS)
