"""A conversation retains the effects of a failed or cancelled turn.

The integration tier also runs these tests.
"""

import pytest

from recibo.agents._tools import REUSED_NOTICE
from recibo_orchestrator.conversations.turn_messages import NOT_RUN_MESSAGE
from recibo_orchestrator.deduplication.reuse_notices import format_child_reuse_notice
from recibo_testing.in_memory.store import InMemoryDatabase
from tests.support.chat.flows import FLOWS, build_input, list_tool_results
from tests.support.testing_kit.stores import CustomStoreMesh

PAY = ["pay", {"invoice": "A", "amount": 50}]
PAY_B = ["pay", {"invoice": "B"}]
PAY_UNDOABLE = ["pay_undoable", {"invoice": "A", "amount": 50}]
WIRE = ["wire", {"invoice": "A", "amount": 100}]
WAIT = ["wait", {}]
REUSED_RESULT = f"{REUSED_NOTICE}\n\ntransfer-1"


def start_turn(mesh, *replies, flow="agent", **options):
    return mesh.start(flow, build_input(*replies), conversation_id="c", **options)


def list_message_types(run):
    return " ".join(message["type"] for message in run.output["messages"])


@pytest.mark.parametrize("tool_name", ["pay", "pay_keyed", "tip"])
def test_the_next_turn_continues_from_the_failed_turn_and_reuses_its_result(mesh, bank, tool_name):
    tool_call = [tool_name, {"invoice": "A"}]
    failed, second = start_turn(mesh, [tool_call], "fail"), start_turn(mesh, [tool_call])
    assert (failed.status, len(bank.transfers)) == ("failed", 1)
    assert list_message_types(second) == "human ai tool human ai tool ai"
    assert list_tool_results(second) == ["transfer-1", REUSED_RESULT]
    assert second.calls[0].reuses == failed.calls[0].id


def test_a_request_after_a_completed_turn_is_not_deduplicated(mesh, bank):
    start_turn(mesh, [PAY], "fail")
    start_turn(mesh)
    start_turn(mesh, [PAY])
    assert bank.transfers == ["pay A", "pay A"]


def test_a_failed_turn_without_an_applied_effect_is_discarded(mesh, bank):
    bank.refusal_count = 1
    start_turn(mesh, [PAY], "fail")
    start_turn(mesh, [WIRE]).cancel()
    assert list_message_types(start_turn(mesh)) == "human ai"


def test_consecutive_failed_turns_retain_every_effect(mesh, bank):
    start_turn(mesh, [PAY], "fail")
    start_turn(mesh, [PAY], "fail")  # This turn only reuses a result, so it is discarded.
    start_turn(mesh, [PAY_B], "fail")
    last = start_turn(mesh, [PAY], [PAY_B], [PAY])
    assert bank.transfers == ["pay A", "pay B"]
    assert [result[-1] for result in list_tool_results(last)] == ["1", "2", "1", "2", "1"]


@pytest.mark.parametrize("flow", ["agent", "react", "delta"])
def test_a_queued_turn_closes_the_open_tool_calls_of_a_turn_that_missed_its_deadline(mesh, bank, flow):
    first = start_turn(mesh, [PAY, WAIT], flow=flow, deadline="1h")
    second = start_turn(mesh, [PAY], [WAIT], flow=flow)
    mesh.advance("1h")
    second.signal("go", "signalled")
    payment_result, wait_result, *results = list_tool_results(second)
    assert (first.error.category, bank.transfers) == ("deadline", ["pay A"])
    assert (payment_result.count("transfer-1"), wait_result, results) == (
        1,
        NOT_RUN_MESSAGE,
        [REUSED_RESULT, "signalled"],
    )


def test_an_open_tool_call_is_closed_with_its_error(mesh, bank):
    first = start_turn(mesh, [PAY], [WIRE, WAIT], flow="react")
    mesh.reject(by="bo", comment="Too much")
    first.cancel()
    assert "not applied. Error: Rejected by bo: Too much" in list_tool_results(start_turn(mesh, flow="react"))[1]


@pytest.mark.parametrize(("outcome", "expected_count"), [("applied", 1), ("not_applied", 2)])
def test_a_request_waits_for_an_effect_in_doubt(mesh, bank, outcome, expected_count):
    mesh.lose_reply("pay")
    first = start_turn(mesh, [PAY])
    first.cancel()
    second = start_turn(mesh, [PAY])
    mesh.advance("1d")
    assert (second.status, bank.transfers) == ("waiting", ["pay A"])
    mesh.resolve(outcome, first.calls[0], output="transfer-1" if outcome == "applied" else None)
    closing_result, result = list_tool_results(second)
    assert "outcome is not known yet" in closing_result
    assert (len(bank.transfers), result) == (expected_count, REUSED_RESULT if outcome == "applied" else "transfer-2")


def test_a_request_waits_for_a_running_undo_and_is_then_applied(mesh, bank):
    start_turn(mesh, [PAY_UNDOABLE], "fail")
    second = start_turn(mesh, [PAY])
    assert (second.status, bank.transfers) == ("waiting", ["pay A"])
    mesh.approve(by="bo")
    assert (bank.transfers, list_tool_results(second)[-1]) == (["pay A", "refund A", "pay A"], "transfer-3")
    assert "now being undone" in second.output["messages"][3]["content"]


def test_a_turn_whose_effects_are_all_undone_is_discarded(mesh, bank):
    start_turn(mesh, [PAY_UNDOABLE], "fail")
    mesh.approve(by="bo")
    assert list_tool_results(start_turn(mesh, [PAY])) == ["transfer-3"]


def test_the_notice_to_the_model_lists_the_undone_effect(mesh, bank):
    start_turn(mesh, [PAY_UNDOABLE], [PAY_B], "fail")
    mesh.approve(by="bo")
    second = start_turn(mesh, [PAY], [PAY_B])
    assert bank.transfers == ["pay A", "pay B", "refund A", "pay A"]
    notice = second.output["messages"][5]["content"]
    assert notice.endswith('effects:\n- pay {"invoice":"A","amount":"50"}: applied, and then undone.')


def test_cancelling_a_turn_with_if_busy_retains_the_preceding_failed_turn(mesh, bank):
    start_turn(mesh, [PAY], "fail")
    active_turn = start_turn(mesh, [PAY], [WAIT])
    last = start_turn(mesh, [PAY], if_busy="cancel")
    assert (active_turn.status, bank.transfers, list_tool_results(last)) == (
        "cancelled",
        ["pay A"],
        ["transfer-1", REUSED_RESULT],
    )


def test_an_edited_approval_is_reused_without_a_second_question(mesh, bank):
    start_turn(mesh, [WIRE], "fail")
    mesh.approve(by="bo", edits={"amount": 80})
    result = list_tool_results(start_turn(mesh, [WIRE]))[-1]
    assert (bank.transfers, result.startswith(REUSED_RESULT), '"80"' in result) == (["wire A"], True, True)


@pytest.mark.parametrize("tool_name", ["subagent", "child"])
def test_an_effect_of_a_failed_subagent_or_child_is_reported_and_reused(mesh, bank, tool_name):
    assert start_turn(mesh, [[tool_name, {"replies": [[PAY], "fail"]}]]).status == "failed"
    closing_result, result = list_tool_results(start_turn(mesh, [[tool_name, {"replies": [[PAY]]}]]))
    assert closing_result.endswith('- pay {"invoice":"A","amount":"50"}: applied. Result: "transfer-1"')
    assert (bank.transfers, result) == (["pay A"], REUSED_RESULT)


def test_a_request_for_a_child_that_is_still_running_waits_for_that_child(mesh, bank):
    child_tool_call = ["child", {"replies": [[WIRE]]}]
    first = start_turn(mesh, [child_tool_call, ["fail_later", {}]])
    mesh.advance("1m")
    second = start_turn(mesh, [child_tool_call])
    assert (first.status, second.status, len(mesh.questions)) == ("failed", "waiting", 1)
    mesh.approve(by="bo")
    expected = f"{format_child_reuse_notice('agent')}\n\ntransfer-1"
    assert (bank.transfers, list_tool_results(second)[-1], second.children) == (["wire A"], expected, [])


@pytest.mark.parametrize("flow", ["agent-node", "stateful-agent-node"])
def test_the_effects_of_an_interrupted_subgraph_node_are_listed_in_a_message(mesh, bank, flow):
    start_turn(mesh, [PAY], [WAIT], flow=flow).cancel()
    second = start_turn(mesh, [PAY], flow=flow)
    assert (bank.transfers, list_message_types(second)) == (["pay A"], "human ai human ai tool ai")
    assert 'applied. Result: "transfer-1"' in second.output["messages"][1]["content"]


def test_the_next_turn_may_run_a_graph_that_lacks_the_interrupted_nodes(bank):
    store, handlers = InMemoryDatabase(), bank.build_handlers()
    with CustomStoreMesh(store, flows={"agent": FLOWS["agent"]}, handlers=handlers) as mesh:
        start_turn(mesh, [PAY, WAIT]).cancel()
    with CustomStoreMesh(store, flows={"agent": FLOWS["agent-node"]}, handlers=handlers) as mesh:
        assert list_tool_results(start_turn(mesh, [PAY])) == ["transfer-1", NOT_RUN_MESSAGE, REUSED_RESULT]


def start_nodes(mesh, *nodes):
    return mesh.start("branches", {"nodes": nodes}, conversation_id="c")


def test_writes_of_finished_tasks_are_retained_and_pending_nodes_joins_and_sends_are_discarded(mesh, bank):
    start_nodes(mesh, "left").cancel()
    second = start_nodes(mesh, "right", "wait")
    second.signal("go", "signalled")
    assert second.output["log"] == ["left", "transfer-1", "right", "signalled"]


def test_conflicting_writes_that_failed_a_turn_do_not_fail_the_next(mesh, bank):
    assert start_nodes(mesh, "pay_invoice", "writer_1", "writer_2").status == "failed"
    output = start_nodes(mesh, "right").output
    assert (sorted(output["log"]), output.get("winner")) == (["right", "transfer-1", "writer_1", "writer_2"], None)


def test_one_recorded_effect_is_reused_by_only_one_of_two_concurrent_requests(mesh, bank):
    start_nodes(mesh, "pay_invoice", "wait").cancel()
    assert start_nodes(mesh, "pay_twice").output["log"] == ["transfer-1", "transfer-1", "transfer-2"]


@pytest.mark.parametrize("first_node", ["pay_invoice", "run_child"])
def test_a_retry_loop_stops_although_its_first_child_only_reused_a_result(mesh, bank, first_node):
    start_nodes(mesh, first_node, "wait").cancel()
    second = start_nodes(mesh, "run_child_in_loop")
    assert (second.execution.attention.reason, bank.transfers) == ("repeated", ["pay A"])


def test_an_entrypoint_reuses_the_effect_of_its_failed_turn(mesh, bank):
    requests = [{"invoice": "B"}, {"invoice": "A", "fail": True}, {"invoice": "A"}]
    runs = [mesh.start("functional", request, conversation_id="c") for request in requests]
    assert (bank.transfers, runs[2].output) == (["pay B", "pay A"], ["transfer-1", "transfer-2"])
