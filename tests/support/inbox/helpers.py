from pathlib import Path

from tests.support.cluster import build_worker_entry
from tests.support.fake_external_service import build_scripted_response
from tests.support.waiting import wait_until

FLOWS = Path(__file__).with_name("flows.py")
WORKERS = {
    "pay": build_worker_entry("pay"),
    "transfer": ("effects", {"handler": "flows:handle_transfer"}),
    "wire": ("effects", {"handler": "flows:handle_wire"}),
    "clerk": ("specialists", {"handler": "flows:handle_clerk", "effects": ["transfer"]}),
}


def open_question(mesh, flow, tag, value=None, *, principal="root", labels=None):
    """Start an execution, and return the id of its question."""
    execution = mesh.get_client_for(principal).start(flow, {"tag": tag, "value": value}, labels=labels or {})
    return mesh.wait_for_questions(execution.execution_id)[0].id


def create_effects_in_doubt(mesh, tag):
    """Return the id of an execution with three effects in doubt, and their calls in the order of their ids."""
    mesh.target.enqueue_responses(tag, *[build_scripted_response("fail", message="The bank hung up")] * 3)
    execution_id = mesh.start_flow("pays-three", tag=tag)
    wait_until(lambda: [call.state for call in mesh.fetch_calls(execution_id)] == ["in_doubt"] * 3)
    return execution_id, sorted(mesh.fetch_calls(execution_id), key=lambda call: call.id)
