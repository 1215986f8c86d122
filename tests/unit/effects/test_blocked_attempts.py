"""A quarantined call occupies no slot and delays no drain, and hung handlers that hold memory cause a restart."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from recibo_contracts import limits, messages
from recibo_contracts.calls.attempts import estimate_input_memory
from recibo_contracts.ids import compute_call_id, generate_execution_id
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.messaging.encoding import decode_message, encode_message
from recibo_worker import deferred_reports, ledger_client, watchdog
from recibo_worker.handler_loader import load_handler
from recibo_worker.worker import Worker

DOCUMENT_JSON = b'"%b"' % (b"x" * limits.MIB)
BUDGET_BYTES = 8 * limits.MIB
WORKSPACE = """
name: blocked
specialists:
  generate: {handler: "blocked_handlers:generate", concurrency: 4}
"""
HANDLERS = """
import asyncio
from recibo import Capability, specialist

resume_event = asyncio.Event()

@specialist(Capability("generate", str, str))
async def generate(input: str, context) -> str:
    if input.startswith("x"):
        try:
            await resume_event.wait()
        except asyncio.CancelledError:
            await resume_event.wait()
    return "y" * (1_000_000 if input == "large" else 1)
"""


class FakeLedger:
    """Grants every claim, and records reports and chunks unless `is_quarantined`."""

    def __init__(self):
        self.subjects = messages.Subjects("test")
        self.client = SimpleNamespace(new_inbox=lambda: "inbox")
        self.is_quarantined = False
        self.grant_fields = {}
        self.requested_reports, self.recorded_reports = [], []

    async def publish(self, *_):
        pass

    async def request(self, subject, data, response_type, timeout):
        await asyncio.sleep(0)
        if response_type is messages.PayloadChunk:
            chunk = decode_message(response_type, data)
            input_part = b"" if chunk.data else DOCUMENT_JSON[chunk.offset : chunk.offset + limits.CHUNK_BYTES]
            return chunk.model_copy(update={"data": input_part, "is_quarantined": self.is_quarantined})
        request = decode_message(messages.WorkerSyncRequest, data)
        self.requested_reports += request.reports
        self.recorded_reports += () if self.is_quarantined else request.reports
        call_ids = tuple(report.call for report in request.reports if self.is_quarantined)
        common_fields = {"conversation_id": "c", "attempt": 1, "idempotency_key": "k", "deadline": time.time()}
        grants = tuple(
            messages.Grant(call=claim.call, token=claim.token, lookup=False, **common_fields, **self.grant_fields)
            for claim in request.claims
        )
        return response_type(v=1, grants=grants, deferred_calls=call_ids, quarantined_calls=call_ids)


@pytest.fixture
async def setup(tmp_path, monkeypatch):
    monkeypatch.setattr(deferred_reports, "RESEND_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(ledger_client, "_QUARANTINE_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(watchdog, "_CHECK_INTERVAL_SECONDS", 0.01)
    module_name = f"handlers_{generate_execution_id()[-12:].lower()}"
    (tmp_path / f"{module_name}.py").write_text(HANDLERS)
    (file := tmp_path / "recibo.yaml").write_text(WORKSPACE.replace("blocked_handlers", module_name))
    handler, ledger = load_handler(file, load_workspace(file), "generate"), FakeLedger()
    worker = Worker(handler, ledger, 0, BUDGET_BYTES)

    async def deliver_call(input=None, seconds_left=600):
        """Deliver a call with the inline JSON `input`, or with `DOCUMENT_JSON` in chunks."""
        input_size = len(input or DOCUMENT_JSON)
        ledger.grant_fields = {"input": input, "input_size": input_size, "seconds_left": seconds_left}
        call_id = compute_call_id(generate_execution_id())
        delegation = messages.Delegation(
            v=1, call=call_id, queued_at=0, input_memory_bytes=estimate_input_memory(input or DOCUMENT_JSON) or 0
        )
        await worker._handle_delegation(SimpleNamespace(data=encode_message(delegation), reply="ack", headers=None))

    yield SimpleNamespace(handler=handler, ledger=ledger, worker=worker, deliver_call=deliver_call)
    ledger.is_quarantined = False
    __import__(module_name).resume_event.set()
    await worker.drain(60)


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


async def test_the_download_of_a_quarantined_input_ends_at_the_deadline(setup):
    setup.ledger.is_quarantined = True
    await setup.deliver_call(seconds_left=0.05)
    await wait_until(lambda: setup.ledger.requested_reports)
    report = setup.ledger.requested_reports[0]
    assert (report.outcome, report.never_started, setup.worker._slots.used_count) == ("deferred", True, 0)


async def test_the_upload_of_a_quarantined_output_has_no_slot_and_ends_after_the_repair(setup):
    setup.ledger.is_quarantined = True
    await setup.deliver_call('"large"')
    await wait_until(lambda: setup.worker.attempts and not setup.worker._slots.used_count)
    setup.ledger.is_quarantined = False
    await wait_until(lambda: setup.ledger.recorded_reports and not setup.worker.attempts)
    assert [(report.outcome, report.output_size) for report in setup.ledger.recorded_reports] == [
        ("succeeded", 1_000_002)
    ]


@pytest.mark.parametrize("input", [None, '"large"', '"small"'], ids=["download", "upload", "report"])
async def test_a_drain_does_not_wait_for_a_quarantined_call(setup, input):
    setup.ledger.is_quarantined = True
    await setup.deliver_call(input)
    async with asyncio.timeout(30):
        await setup.worker.drain(600)
    assert not setup.ledger.recorded_reports


async def test_a_hung_handler_causes_a_restart_once_a_call_needs_its_memory(setup):
    worker = setup.worker
    await setup.deliver_call(seconds_left=1)
    await wait_until(lambda: worker.list_overdue_attempts(0))
    assert not worker.is_input_blocked_by(worker.list_overdue_attempts(0))
    await setup.deliver_call()
    assert not worker.is_input_blocked_by([])
    async with asyncio.timeout(30):
        await watchdog.Watchdog(setup.handler, worker, None).wait_until_restart_needed()
