"""A duplicate effect request in one execution reuses the first result.

The integration tier also runs these tests.
"""

import pytest

from recibo.agents._tools import REUSED_NOTICE
from tests.support.chat.flows import build_input, list_tool_results

PAY = ["pay", {"invoice": "A", "amount": "50.00"}]
WIRE = ["wire", {"invoice": "A", "amount": 100}]
REUSED_RESULT = f"{REUSED_NOTICE}\n\ntransfer-1"


@pytest.mark.parametrize(
    ("flow", "replies"),
    [
        ("agent", [[PAY], [["pay", {"amount": 50, "invoice": "A"}]]]),
        ("agent", [[PAY, PAY]]),
        ("react", [[PAY, PAY]]),
        ("agent", [[PAY], [["subagent", {"replies": [[PAY]]}]]]),
    ],
    ids=["later step", "parallel tasks", "one task", "subagent"],
)
def test_a_duplicate_tool_call_reuses_the_first_result(mesh, bank, flow, replies):
    run = mesh.start(flow, build_input(*replies))
    assert (bank.transfers, sorted(list_tool_results(run))) == (["pay A"], sorted(["transfer-1", REUSED_RESULT]))
    first, second = run.calls
    assert (first.reuses, second.reuses, second.attempts) == (None, first.id, 0)


def test_a_different_input_and_a_repeatable_effect_are_not_deduplicated(mesh, bank):
    tip = ["tip", {"invoice": "A"}]
    mesh.start("agent", build_input([PAY], [["pay", {"invoice": "B"}]], [tip, tip]))
    assert bank.transfers == ["pay A", "pay B", "tip A", "tip A"]


def test_after_a_failure_the_next_of_three_parallel_duplicates_is_applied_and_the_last_reuses_it(mesh, bank):
    bank.refusal_count = 1
    run = mesh.start("agent", build_input([PAY, PAY, PAY]))
    assert bank.transfers == ["pay A"]
    assert [(call.state, call.reuses) for call in run.calls] == [
        ("failed", None),
        ("completed", None),
        ("completed", run.calls[1].id),
    ]


@pytest.mark.parametrize("tool_call", [WIRE, ["wire_keyed", WIRE[1]]], ids=["no key", "key"])
def test_a_rejection_propagates_to_waiting_duplicates_but_not_to_a_later_request(mesh, bank, tool_call):
    run = mesh.start("agent", build_input([tool_call] * 3, [tool_call]))
    (first_question,) = mesh.questions
    mesh.reject(first_question, by="bo")
    assert [call.error and call.error.category for call in run.calls] == ["rejected"] * 3 + [None]
    (second_question,) = mesh.questions
    mesh.approve(second_question, by="bo")
    assert (run.status, bank.transfers) == ("completed", ["wire A"])


def test_an_approval_expiry_propagates_to_waiting_duplicates(mesh):
    run = mesh.start("agent", build_input([WIRE, WIRE]))
    mesh.advance("8d")
    assert (run.status, [call.error.category for call in run.calls]) == ("completed", ["expired"] * 2)


@pytest.mark.parametrize("amount", [100, 80], ids=["requested", "edited"])
def test_a_request_for_either_input_of_an_edited_approval_is_a_duplicate(mesh, bank, amount):
    run = mesh.start("agent", build_input([WIRE], [["wire", {"invoice": "A", "amount": amount}]]))
    mesh.approve(by="bo", edits={"amount": 80})
    result = list_tool_results(run)[1]
    assert (bank.transfers, result.startswith(REUSED_RESULT)) == (["wire A"], True)
    assert ("An approver changed the input" in result) == (amount == 100)


def test_a_duplicate_waits_while_the_first_call_is_in_doubt(mesh, bank):
    mesh.lose_reply("pay")
    run = mesh.start("agent", build_input([PAY, PAY]))
    mesh.advance("1d")
    assert [call.state for call in run.calls] == ["in_doubt", "pending"]
    mesh.resolve("applied", run.calls[0], output="transfer-1")
    assert (bank.transfers, sorted(list_tool_results(run))) == (["pay A"], sorted(["transfer-1", REUSED_RESULT]))
