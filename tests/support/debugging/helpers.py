"""Runs the flows of `flows.py` up to the states that the debugging tests start from."""

from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until


def run_to_status(mesh, flow, status, **input):
    return wait_until_finalized(mesh, mesh.start_flow(flow, **input), status)


def wait_until_finalized(mesh, execution_id, status):
    mesh.wait_for_status(execution_id, status)
    query = "select not needs_finalization from recibo.executions where id = %s"
    wait_until(lambda: mesh.execute_sql(query, execution_id)[0][0])
    return execution_id


def find_checkpoint(mesh, execution_id, node):
    return mesh.client.list_steps(execution_id, node=node).items[0].checkpoint_id


def list_paid_amounts(mesh, tag):
    return [request.value for request in mesh.target.list_handler_requests(f"{tag}-pay")]


def start_parent_of_failing_child(mesh, tag, child_flow):
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up"))
    parent_id = run_to_status(mesh, "parent", "failed", tag=tag, log=[child_flow])
    (child_id,) = mesh.client.get_diagnostics(parent_id).failed_child_ids
    return parent_id, child_id


def start_cancelled_parent(mesh, tag, start_parent=None):
    """Cancel a parent before its child pays, and return the ids of both once their calls have settled."""
    request_count = len(mesh.target.list_handler_requests(tag))
    mesh.target.enqueue_responses(tag, gate := Gate())
    parent_id = start_parent() if start_parent else mesh.start_flow("parent", tag=tag, log=["gated-payment"])
    wait_until(lambda: len(mesh.target.list_handler_requests(tag)) > request_count)
    (child,) = mesh.client.executions(parent_id=parent_id).items
    wait_until(lambda: mesh.client.list_steps(child.execution_id, node="review").items)
    mesh.client.cancel(parent_id)
    mesh.wait_for_status(child.execution_id, "cancelled")
    gate.open()
    query = """select from recibo.executions e where id in (%s, %s) and (
        needs_finalization or exists (select from recibo.calls where left(id, 28) = e.id and settled_at is null))"""
    wait_until(lambda: not mesh.execute_sql(query, parent_id, child.execution_id))
    return parent_id, child.execution_id
