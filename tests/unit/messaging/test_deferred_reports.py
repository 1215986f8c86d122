"""A worker resends the reports that the ledger has deferred, in order, and sends its other reports meanwhile."""

import asyncio
from types import SimpleNamespace

from recibo_contracts import messages
from recibo_contracts.calls.direct_dispatch import build_not_started_report
from recibo_contracts.calls.models import CallPolicy
from recibo_contracts.ids import generate_execution_id, generate_token
from recibo_worker import deferred_reports
from recibo_worker.ledger_client import LedgerClient


async def test_a_later_report_does_not_overtake_a_deferred_one(monkeypatch):
    monkeypatch.setattr(deferred_reports, "RESEND_INTERVAL_SECONDS", 0.01)
    locked_id, other_id = (f"{generate_execution_id()}-{'0' * 20}" for _ in range(2))
    success = messages.AttemptReport(call=locked_id, token=generate_token(), outcome="succeeded", output="1")
    later_report = build_not_started_report(locked_id, success.token, "the worker did not receive the grant")
    other_report = success.model_copy(update={"call": other_id})
    requests = []

    async def respond(subject, data, response_type, timeout):
        requests.append(messages.WorkerSyncRequest.model_validate_json(data).reports)
        if len(requests) > 1:
            return response_type(v=1)
        client.enqueue_report(later_report)
        client.enqueue_report(other_report)
        return response_type(v=1, deferred_calls=(locked_id,))

    bus = SimpleNamespace(subjects=messages.Subjects("test"), request=respond)
    policy = messages.WorkerPolicy(kind="effect", policy=CallPolicy())
    client = LedgerClient(bus, "pay", generate_token(), policy, lambda: None)
    client.enqueue_report(success)
    async with asyncio.timeout(60):
        while client.has_unrecorded_items:
            await asyncio.sleep(0.001)
    assert requests == [(success,), (other_report,), (success, later_report)]
