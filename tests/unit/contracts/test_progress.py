"""Progress reports are stored in order, or replaced by a marker with their count."""

import random

import pytest

from recibo_contracts import messages
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import Call, CallPolicy, Receipt, RemoteTask
from recibo_contracts.ids import compute_call_id, generate_execution_id
from recibo_worker.progress_buffer import ProgressBuffer

CALL_ID = compute_call_id(generate_execution_id())
TOKEN, OTHER_TOKEN = "a" * 16, "b" * 16
WORKER_POLICY = messages.WorkerPolicy(kind="delegation", policy=CallPolicy())


def create_report(number, token=TOKEN, **fields):
    return messages.ProgressReport(call=CALL_ID, token=token, number=number, message=str(number), **fields)


def create_running_call():
    state_machine.initialize_call(
        call := Call(Receipt(CALL_ID, "delegation", "work", "conversation", "", CallPolicy()))
    )
    state_machine.grant_claim(call, TOKEN, "worker", WORKER_POLICY, 5)
    return call


def get_progress_details(call):
    return [detail for event_type, detail in call.events if event_type == "call.progress"]


def take_reports(buffer, max_count):
    return buffer.take_messages(max_count, 10**6, lambda report: 1)


@pytest.mark.parametrize("seed", range(5))
def test_markers_count_every_dropped_report_and_the_last_report_is_stored(seed):
    rng, buffer, call = random.Random(seed), ProgressBuffer(capacity=10), create_running_call()
    for number in range(1, 301):
        buffer.add_message(create_report(number, remote_task=RemoteTask(id="task") if number == 1 else None))
        assert len(buffer) <= 10
        if number == 300 or rng.random() < 0.05:
            for report in take_reports(buffer, 10 if number == 300 else rng.randint(1, 10)) * 2:  # Each is sent twice.
                state_machine.record_progress(call, report)
    details, expected_number = get_progress_details(call), 1
    for detail in details:
        assert "dropped" in detail or detail["message"] == str(expected_number)
        expected_number += detail.get("dropped", 1)
    assert (expected_number, details[-1]["message"], call.receipt.remote_task.id) == (301, "300", "task")
    assert any("dropped" in detail for detail in details)


def test_an_attempt_with_many_reports_neither_drops_nor_delays_those_of_another():
    buffer = ProgressBuffer(capacity=10)
    for number in range(1, 100):
        buffer.add_message(create_report(number))
        if number == 50:
            buffer.add_message(create_report(1, OTHER_TOKEN))
    assert [report.token for report in take_reports(buffer, 2)] == [TOKEN, OTHER_TOKEN]


def test_a_report_that_arrives_after_its_attempt_timed_out_is_stored():
    call = create_running_call()
    call.now = 3600
    state_machine.process_due_call(call, None, False)
    assert call.receipt.active_attempt is None
    state_machine.record_progress(call, create_report(1))
    assert [detail["message"] for detail in get_progress_details(call)] == ["1"]
