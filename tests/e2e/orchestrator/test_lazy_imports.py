"""A restarted orchestrator has run none of the nodes that resolved a lazy import before the crash."""

FLOWS_SOURCE = """
from typing import Any, TypedDict
from langgraph.graph import START, StateGraph
from recibo import wait_for
lazy import taxes
lazy from money import Money

class State(TypedDict):
    values: Any

async def read(state):
    await wait_for("resume", int)
    return {"values": list(map(repr, state["values"]))}

graph = StateGraph(State).add_node("write", lambda state: {"values": [Money(5), taxes.Tax(1)]})
graph.add_node(read).add_edge(START, "write").add_edge("write", "read")
"""
CLASS_SOURCE = "from dataclasses import dataclass\n\n@dataclass\nclass {}:\n    cents: int\n"


def test_lazily_imported_classes_load_from_a_checkpoint_after_sigkill(new_cluster, tmp_path):
    (tmp_path / "flows.py").write_text(FLOWS_SOURCE)
    with new_cluster(tmp_path / "flows.py", workers=()) as cluster:
        (cluster.workspace_directory / "money.py").write_text(CLASS_SOURCE.format("Money"))
        (cluster.workspace_directory / "taxes.py").write_text(CLASS_SOURCE.format("Tax"))
        cluster.workspace["flows"] = {"main": {"graph": "flows:graph"}}
        cluster.save_workspace()
        cluster.start()
        execution_id = cluster.start_flow("main")
        cluster.wait_until_parked(execution_id)
        cluster.kill_and_restart("orchestrator")
        cluster.client.signal(execution_id, "resume", 1)
        assert cluster.wait_for_output(execution_id) == {"values": ["Money(cents=5)", "Tax(cents=1)"]}
