"""An unknown field in a schedule's input or in a model's tool arguments is rejected instead of dropped."""

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from recibo import Approval, Effect, effect_tool
from recibo.agents import _contract_tools as tools
from recibo.testing import Mesh
from recibo_contracts.errors import SetupError
from recibo_orchestrator.execution import call_factory
from recibo_orchestrator.loading.flow_loader import load_flows
from recibo_platform.config.workspace_loader import load_workspace

FLOW_SOURCE = """
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

class Options(BaseModel):
    dry_run: bool = False

class State(BaseModel):
    options: Options

graph = StateGraph(State).add_node("node", lambda state: {}).add_edge(START, "node")
"""
WORKSPACE_YAML = """
name: purge
flows: {purge: {graph: "scheduled_purge:graph"}}
schedules:
  nightly: {flow: purge, cron: "0 3 * * *", input: {options: {dryrun: true}}}
"""


class Payment(BaseModel):
    amount: int
    dry_run: bool = False


def test_a_schedule_with_an_unknown_nested_field_does_not_load(tmp_path):
    (tmp_path / "scheduled_purge.py").write_text(FLOW_SOURCE)
    (workspace_file := tmp_path / "recibo.yaml").write_text(WORKSPACE_YAML)
    with pytest.raises(SetupError, match=r"line 5.*options\.dryrun"):
        load_flows(workspace_file, load_workspace(workspace_file))


def test_a_tool_rejects_an_unknown_argument_unless_its_call_is_already_recorded(monkeypatch):
    pay, payments = Effect("pay", Payment, str, approval=Approval(roles=["finance"])), []

    async def call_tool(state):
        return {"messages": [await effect_tool(pay).ainvoke({"amount": 5, "dryrun": True})]}

    graph = StateGraph(MessagesState).add_node(call_tool).add_edge(START, "call_tool")
    handlers = {pay: lambda payment, ctx: payments.append(payment.amount) or "paid"}
    with Mesh(flows={"pays": graph}, handlers=handlers) as mesh:
        assert "dryrun: there is no such field" in mesh.start("pays").output["messages"][0]["content"]
        with monkeypatch.context() as patch:
            patch.setattr(tools, "reject_unknown_arguments", lambda contract, arguments: None)
            patch.setattr(call_factory, "_STORAGE_FORMAT", None)
            run = mesh.start("pays")
            assert run.status == "waiting"
        mesh.approve(by="ana", roles=["finance"])
        assert (run.output["messages"][0]["content"], payments) == ("paid", [5])
