import pytest
from langgraph.errors import ParentCommand
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command

from tests.support.agent_server.streams import RUN_FLOWS, build_input
from tests.support.cluster import build_worker_entry

FLOWS = RUN_FLOWS.with_name("handoff_flows.py")
WORKERS = {"pay": build_worker_entry("pay")}


def test_a_remote_graph_raises_the_command_for_its_parent(sdk):
    thread_id = sdk.threads.create()["thread_id"]
    expected = Command(
        graph=Command.PARENT, goto=["billing"], update={"messages": [{"role": "ai", "content": "moved"}]}
    )
    for _ in range(2):
        with pytest.raises(ParentCommand) as raised:
            RemoteGraph("handoff", sync_client=sdk).invoke(
                build_input("hi"), {"configurable": {"thread_id": thread_id}}
            )
        assert raised.value.args == (expected,)
    sdk.runs.join(thread_id, sdk.runs.list(thread_id)[0]["run_id"])
    assert [run["status"] for run in sdk.runs.list(thread_id)] == ["success", "success"]


def test_a_parent_command_fails_if_its_step_has_an_effect(sdk):
    with pytest.raises(RemoteException, match="Return the command from a later node"):
        RemoteGraph("handoff", sync_client=sdk).invoke(build_input("pay"))
