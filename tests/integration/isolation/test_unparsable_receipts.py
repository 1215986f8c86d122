"""A receipt that can't be parsed quarantines its own call, and fails no batch."""

import psycopg
import pytest

from recibo import ApiError
from recibo_platform.engine.calls.call_service import serialize_receipt
from recibo_platform.engine.calls.receipts import parse_receipt
from recibo_worker.ledger_client import LedgerClient
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.isolation import (
    assert_other_work_completes,
    start_blocked_execution,
    wait_for_call_id,
    wait_for_log_lines,
)
from tests.support.waiting import wait_until

CORRUPT_RECEIPT = '{"kind":  "nonsense"}'


def corrupt_receipt(mesh, call_id, assignments=""):
    """Replace the call's receipt, apply the SQL `assignments` in the same statement, and return the valid receipt."""
    query = f"""
        update recibo.calls c set receipt = %s, version = version + 1 {assignments}
        from (select receipt from recibo.calls where id = %s for update) valid where id = %s
        returning valid.receipt::text"""
    return mesh.execute_sql(query, CORRUPT_RECEIPT, call_id, call_id)[0][0]


def repair_receipt(mesh, call_id, receipt):
    mesh.execute_sql("update recibo.calls set receipt = %s where id = %s", receipt, call_id)


def assert_quarantined(mesh, execution_id, call_id):
    wait_for_log_lines(mesh, "call quarantined", call_id)
    attention = mesh.client.execution(execution_id).attention
    assert (attention.reason, attention.calls) == ("quarantined", (call_id,))
    assert call_id in attention.message
    assert "kind: Input should be" in attention.message
    assert_other_work_completes(mesh)
    assert execution_id in [item.execution_id for item in mesh.client.executions(status="needs_attention").items]
    assert mesh.execute_sql(
        "select receipt::text, coalesce(due_at, queued_at, admission_queued_at) from recibo.calls where id = %s",
        call_id,
    ) == [(CORRUPT_RECEIPT, None)]
    assert len(wait_for_log_lines(mesh, "call quarantined", call_id)) == 1


def test_a_due_call_is_quarantined_and_continues_after_its_repair(mesh):
    execution_id = mesh.start_flow("sleeps", value=3600)
    call_id = wait_for_call_id(mesh, execution_id)
    receipt = corrupt_receipt(mesh, call_id, ", due_at = now()")
    assert_quarantined(mesh, execution_id, call_id)
    repair_receipt(mesh, call_id, receipt)
    mesh.wait_for_output(execution_id)


def test_the_result_of_a_quarantined_effect_is_recorded_after_the_repair(mesh, tag):
    execution_id, gate = start_blocked_execution(mesh, "pays", tag)
    call_id = wait_for_call_id(mesh, execution_id)
    receipt = corrupt_receipt(mesh, call_id)
    gate.open()
    assert_quarantined(mesh, execution_id, call_id)
    repair_receipt(mesh, call_id, receipt)
    assert mesh.wait_for_output(execution_id)["value"] == tag
    assert len(mesh.target.list_handler_requests(tag)) == 1


def test_a_large_output_of_a_quarantined_effect_is_uploaded_after_the_repair(mesh, tag, monkeypatch):
    replies, request_with_retry = [], LedgerClient._request_with_retry

    async def record_reply(*arguments):
        replies.append(reply := await request_with_retry(*arguments))
        return reply

    monkeypatch.setattr(LedgerClient, "_request_with_retry", record_reply)
    result = {"tag": tag, "value": "x" * 1_000_000, "serial": 0}
    mesh.target.enqueue_responses(tag, gate := Gate(build_scripted_response("return", result=result)))
    execution_id = mesh.start_flow("pays", tag=tag)
    gate.wait_until_reached()
    receipt = corrupt_receipt(mesh, call_id := wait_for_call_id(mesh, execution_id))
    gate.open()
    wait_until(lambda: any(getattr(reply, "is_quarantined", False) for reply, _ in replies))
    assert_other_work_completes(mesh)
    repair_receipt(mesh, call_id, receipt)
    assert mesh.wait_for_output(execution_id)["value"] == tag
    assert len(mesh.target.list_handler_requests(tag)) == 1


def test_a_claim_and_an_admission_skip_unparsable_calls(mesh, tag):
    blocked_executions = [start_blocked_execution(mesh, "pays", f"{tag}-{index}") for index in range(2)]
    receipts = {}
    for index in range(2):  # The first call fills the queue window, so the second one awaits admission.
        call_id = wait_for_call_id(mesh, mesh.start_flow("pays", tag=f"{tag}/{index}"))
        receipts[call_id] = corrupt_receipt(mesh, call_id)
    for _, gate in blocked_executions:
        gate.open()
    for call_id, receipt in receipts.items():
        assert_quarantined(mesh, call_id[:28], call_id)
        repair_receipt(mesh, call_id, receipt)
    for call_id in receipts:
        mesh.wait_for_output(call_id[:28])


def test_lists_omit_an_unparsable_call_and_its_execution_can_be_cancelled(mesh):
    corrupt_id, healthy_id = mesh.start_flow("asks"), mesh.start_flow("asks")
    (corrupt_question,), (healthy_question,) = map(mesh.wait_for_questions, (corrupt_id, healthy_id))
    receipt = corrupt_receipt(mesh, corrupt_question.id)
    assert [question.id for question in mesh.client.questions().items] == [healthy_question.id]
    assert not mesh.fetch_calls(corrupt_id)
    assert_quarantined(mesh, corrupt_id, corrupt_question.id)
    with pytest.raises(ApiError, match="can't be parsed"):
        mesh.client.answer(corrupt_question.id, "yes")

    mesh.client.cancel(corrupt_id)
    query = "select status, needs_finalization from recibo.executions where id = %s"
    assert mesh.execute_sql(query, corrupt_id) == [("cancelled", False)]
    repair_receipt(mesh, corrupt_question.id, receipt)
    wait_until(lambda: [call.state for call in mesh.fetch_calls(corrupt_id)] == ["cancelled"])


def test_no_stored_receipt_fails_the_statements_that_read_its_fields(mesh):
    (question,) = mesh.wait_for_questions(mesh.start_flow("asks"))
    for unreadable_json in (r'{"node": "\u0000"}', r'{"node": "\ud800"}'):
        with pytest.raises(psycopg.DataError):
            repair_receipt(mesh, question.id, unreadable_json)
    receipt = parse_receipt(mesh.execute_sql("select receipt::text from recibo.calls where id = %s", question.id)[0][0])
    receipt.node = "\0\0 \\\0 \\u0000"
    repair_receipt(mesh, question.id, serialize_receipt(receipt).decode())
    query = "select receipt ->> 'node' from recibo.calls where id = %s"
    assert mesh.execute_sql(query, question.id) == [(r"\x00\x00 \\x00 \u0000",)]
    mesh.client.cancel(question.id[:28])


def test_a_recovery_that_reads_an_unparsable_receipt_stops_until_a_retry(mesh):
    execution_id = mesh.start_flow("asks")
    (question,) = mesh.wait_for_questions(execution_id)
    mesh.wait_until_parked(execution_id)
    receipt = corrupt_receipt(mesh, question.id)
    mesh.execute_sql("update recibo.executions set runnable = true where id = %s", execution_id)
    attention = mesh.wait_for_status(execution_id, "needs_attention").attention
    assert (attention.reason, attention.calls) == ("quarantined", (question.id,))
    repair_receipt(mesh, question.id, receipt)
    mesh.client.retry(execution_id)
    mesh.client.answer(question.id, "yes")
    assert mesh.wait_for_output(execution_id)["value"] == "yes"


def test_an_undo_waits_for_the_repair_of_its_effect(mesh, tag):
    execution_id = mesh.start_flow("pays-with-undo", tag=tag)
    mesh.wait_for_questions(execution_id)
    call_id = mesh.fetch_calls(execution_id)[0].id
    receipt = corrupt_receipt(mesh, call_id)
    mesh.client.cancel(execution_id)
    assert_quarantined(mesh, execution_id, call_id)
    assert (mesh.client.execution(execution_id).undo, len(mesh.target.applied[tag])) == ("running", 1)
    repair_receipt(mesh, call_id, receipt)
    wait_until(lambda: mesh.client.execution(execution_id).undo == "done")
    assert [request.name for request in mesh.target.applied[tag]] == ["pay", "pay-again"]
