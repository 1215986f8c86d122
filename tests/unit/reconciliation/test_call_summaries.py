"""An exported call has the values of its receipt and the exact text of its payloads."""

import json
from datetime import UTC, datetime

from recibo_contracts.calls.models import ApprovalState, Attempt, CallPolicy, Decision, Principal, Receipt
from recibo_contracts.errors import Failure
from recibo_contracts.http.search import CallSummary
from recibo_platform.database.queries.call_search import CallSummaryRow
from recibo_platform.engine.calls.call_service import parse_receipt, serialize_receipt
from recibo_platform.engine.search.call_summaries import CSV_COLUMNS, encode_summary, list_summary_cells
from recibo_platform.engine.search.partial_receipts import parse_partial_receipt
from tests.compatibility.receipts import read_dumped_receipts

CALL_ID = f"{'0' * 28}-{'1' * 20}"
OPENED_AT = datetime(2027, 1, 2, tzinfo=UTC)
INPUT = '{\r\n"amount":0.10000000000000000001,"note":"a\\nb"}'


def build_vote(name, approved):
    return Decision(Principal(name=name, roles=("approver",)), 1.5, approved)


def test_json_and_csv_have_the_receipts_values_and_the_exact_input():
    receipt = Receipt(CALL_ID, "effect", "pay", "conversation", "0" * 55, CallPolicy(), key="key", key_generation=2)
    receipt.attempts = [Attempt("a", "worker", 5, 65), Attempt("b", "worker", 9, 69, outcome="deferred")]
    receipt.approval_state = ApprovalState(votes=[build_vote("ana", True)], other_votes=[build_vote("bo", True)])
    receipt.decision = build_vote("cy", False)
    receipt.error = Failure(category="rejected", message="line 1\nline 2")
    receipt_json = serialize_receipt(receipt).decode()
    row = CallSummaryRow(
        CALL_ID, receipt_json, "pay", "failed", OPENED_AT, None, "flow", None, "sam", "{}", INPUT.encode(), None, False
    )
    expected = {
        "idempotency_key": receipt.idempotency_key,
        "attempts": 1,
        "rejected_by": "cy",
        "error": "line 1\nline 2",
        "sent_at": datetime.fromtimestamp(5, UTC),
        "output": None,
    }

    line = encode_summary(row)
    assert line.splitlines() == [line]
    assert b'"input":{"amount":0.10000000000000000001,"note":"a\\nb"}' in line
    assert dict(CallSummary.model_validate_json(line)).items() >= (expected | {"approvers": ("bo", "ana")}).items()
    cells = dict(zip(CSV_COLUMNS, list_summary_cells(row), strict=True))
    assert cells.items() >= (expected | {"approvers": '["bo","ana"]', "input": INPUT}).items()


def test_every_receipt_of_format_1_has_the_same_values_when_it_is_parsed_partially():
    def list_values(receipt):
        return receipt.idempotency_key, receipt.kind, receipt.wait_reason, len(receipt.attempts)

    documents = [json.dumps(document) for document in read_dumped_receipts("v1_full.sql")]
    assert documents
    for document in documents:
        receipt = parse_receipt(document)
        assert list_values(parse_partial_receipt(document, receipt.id)) == list_values(receipt)
