"""Which rows and calls are paired, and when a row proves that an effect in doubt was applied."""

import json
from datetime import UTC, datetime

import pytest

from recibo_cli.reconciliation.reconciler import MatchRules, reconcile
from recibo_cli.reconciliation.statement import Statement
from recibo_contracts.errors import InvalidPayload

FEBRUARY = datetime(2027, 2, 1, tzinfo=UTC)
JANUARY_CALL = {"sent_at": "2027-01-31T23:59:00Z"}


def build_call(state="completed", amount="10", **fields):
    call = {"id": "call", "kind": "effect", "state": state, "attempts": 1, "reuses": None, "idempotency_key": "A"}
    call |= dict.fromkeys(("opened_at", "sent_at"), "2027-02-02T00:00:00Z")
    return call | {"input": {"invoice": "A", "amount": amount}, "output": None} | fields


def list_outcomes(calls, rows, field="invoice", **rules):
    statement = Statement(["key", "amount"], list(range(len(rows))), [row.split(";") for row in rows])
    lines = [json.dumps(call).encode() for call in calls]
    findings = reconcile(statement, lines, MatchRules(key_columns={field: "key"}, since=FEBRUARY, **rules)).findings
    return [finding.outcome for finding in findings]


@pytest.mark.parametrize(
    ("calls", "rows", "expected"),
    [
        ([build_call()], [" a ;10.00"], ["matched"]),
        ([build_call(amount=0.1)], ["A;0,10"], ["matched"]),
        ([build_call(amount="12345678901234567.89")], ["A;12345678901234567.88"], ["different_amount"]),
        ([build_call(amount=10**30 + 1)], [f"A;{10**30}"], ["different_amount"]),
        ([build_call(amount=0.1, output=["\ud800", float("nan")])], ["A;0,10"], ["matched"]),
        ([build_call()], ["A;-10"], ["different_amount"]),
        ([build_call()], ["A;"], ["different_amount"]),
        ([build_call()], ["B;10"], ["only_in_ledger", "only_at_target"]),
        ([build_call()], ["A;10", "A;10"], ["matched", "twice"]),
        ([build_call(), build_call(amount="20")], ["A;20", "A;10"], ["matched", "matched"]),
        ([build_call(), build_call(reuses="call"), build_call("failed")], ["A;10"], ["matched"]),
        ([build_call("failed")], ["A;10"], ["only_at_target"]),
        ([build_call("running"), build_call("pending", attempts=0)], [], ["in_progress"]),
        ([build_call(**JANUARY_CALL)], [], []),
        ([build_call(**JANUARY_CALL)], ["A;10"], ["only_at_target"]),
        ([build_call()], ["A;10", "B;5", ";15"], ["matched", "only_at_target"]),
        (
            [build_call(), build_call(input={"amount": "5"})],
            ["A;10", ";5"],
            ["only_at_target", "matched", "only_in_ledger"],
        ),
    ],
)
def test_rows_are_paired_with_calls(calls, rows, expected):
    assert list_outcomes(calls, rows) == expected


@pytest.mark.parametrize(
    ("other_calls", "rows", "is_proof"),
    [
        ([], ["A;10"], True),
        ([build_call()], ["A;10", "A;10"], True),
        ([build_call("failed")], ["A;10"], True),
        ([], [], False),
        ([], ["A;11"], False),
        ([], ["A;10", "A;-10"], False),
        ([], ["A;10", "A;10"], False),
        ([build_call()], ["A;10"], False),
        ([build_call("in_doubt")], ["A;10"], False),
        ([build_call("running")], ["A;10"], False),
        ([build_call(**JANUARY_CALL)], ["A;10"], False),
    ],
)
def test_a_row_is_proof_only_if_it_cannot_belong_to_another_call(other_calls, rows, is_proof):
    assert ("applied" in list_outcomes([build_call("in_doubt"), *other_calls], rows)) == is_proof


def test_an_idempotency_key_matches_a_call_outside_the_period():
    assert list_outcomes([build_call(**JANUARY_CALL)], ["A;10"], "idempotency_key") == ["matched"]


@pytest.mark.parametrize(
    ("value", "cell", "is_match"),
    [
        ("2027-01-31", "31.01.2027", True),
        (1017, "1 017", True),
        ("12.5", "12,50", True),
        ("0017", "17", False),
        ("O'Brien", "O\u2019BRIEN\0", True),
    ],
)
def test_a_column_is_compared_as_the_type_of_its_field(value, cell, is_match):
    outcomes = list_outcomes([build_call(output={"id": value})], [f"{cell};10"], "output.id")
    assert (outcomes == ["matched"]) == is_match


def test_an_unknown_field_or_an_invalid_amount_is_rejected():
    with pytest.raises(InvalidPayload, match="has the field 'invoce'"):
        list_outcomes([build_call()], ["A;10"], "invoce")
    with pytest.raises(InvalidPayload, match="a number in the field 'total'"):
        list_outcomes([build_call()], ["A;10"], amount=("total", "amount"))
    with pytest.raises(InvalidPayload, match="'#REF!' in line 0, which is not an amount"):
        list_outcomes([build_call()], ["A;#REF!"])


@pytest.mark.parametrize(("field", "expected"), [("invoice", "in_doubt"), ("idempotency_key", "applied")])
def test_only_an_idempotency_key_is_proof_if_calls_are_excluded(field, expected):
    assert list_outcomes([build_call("in_doubt")], ["A;10"], field, includes_all_calls=False) == [expected]


@pytest.mark.parametrize(
    ("call_input", "rules", "expected"),
    [
        ({"amount": "10"}, {}, "in_doubt"),
        ({"amount": "10"}, {"has_no_amount": True}, "in_doubt"),
        ({"total": "10"}, {}, "in_doubt"),
        ({"total": "0.1"}, {"amount": ("total", "debit")}, "applied"),
        ({}, {"has_no_amount": True}, "applied"),
    ],
)
def test_a_row_is_no_proof_if_the_calls_amount_was_not_compared(call_input, rules, expected):
    statement = Statement(["key", "debit"], [2], [["A", "0.10"]])
    line = json.dumps(build_call("in_doubt", input=call_input)).encode()
    (finding,) = reconcile(statement, [line], MatchRules(key_columns={"idempotency_key": "key"}, **rules)).findings
    assert finding.outcome == expected


def test_a_dated_balance_is_skipped_unless_its_row_has_a_key():
    rows = ["Anfangssaldo;;900", "Closing balance;A;10", "Total;;5", "CLOSING BALANCE:;;885"]
    statement = Statement(
        ["date", "text", "key", "amount"], [2, 3, 4, 5], [["08.01.2027", *row.split(";")] for row in rows]
    )
    result = reconcile(statement, [json.dumps(build_call()).encode()], MatchRules(key_columns={"invoice": "key"}))
    assert [finding.outcome for finding in result.findings] == ["only_at_target", "matched"]
    assert statement.skipped_lines == [2, 5]
