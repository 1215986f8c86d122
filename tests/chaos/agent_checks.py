"""Checks that ordinary agent code pays once, and receives the result that the external service returned."""

import re

from tests.chaos.log_index import group_records

AGENT_FLOWS = ("failed-turn", "duplicate-call", "tool-retry", "retry-loop", "timeout")
_SERIAL = re.compile(r'"serial":\s*(\d+)')


def _iterate_completed(logs, flow):
    """Yield the tag, the end, and the serials of the applied payments, of each completed execution of `flow`."""
    for tag, end in logs.ends.items():
        if logs.plans[tag]["flow"] == flow and end["status"] == "completed":
            yield tag, end, [applied["serial"] for applied in logs.applied[f"{tag}/pay"]]


def _get_answer(end):
    return end["output"]["messages"][-1]["content"]


def _list_reported_serials(end):
    return [int(serial) for serial in _SERIAL.findall(_get_answer(end))]


def check_failed_turns(logs):
    failed_turns = group_records(logs.clients, "failed_turn", "tag")
    for tag, end, serials in _iterate_completed(logs, "failed-turn"):
        statuses = [turn["status"] for turn in failed_turns[tag]]
        is_satisfied = statuses == ["failed"] and len(serials) == 1 and _list_reported_serials(end) == serials
        yield (
            "failed_turn",
            is_satisfied,
            f"{tag}: first turn {statuses}, applied {serials}, answered {_get_answer(end)!r}",
        )


def check_tool_retries(logs):
    for tag, end, serials in _iterate_completed(logs, "tool-retry"):
        # The answer has the serial twice: in the tool's error, and in the list of the effects that the tool applied.
        is_satisfied = (
            len(serials) == 1 and _list_reported_serials(end) == serials * 2 and "3 attempts" in _get_answer(end)
        )
        yield "tool_retry", is_satisfied, f"{tag}: applied {serials}, answered {_get_answer(end)!r}"


def check_retry_loops(logs):
    attention_records = group_records(logs.clients, "attention", "tag")
    for tag, end, serials in _iterate_completed(logs, "retry-loop"):
        reported = [result["serial"] for result in end["output"]["results"]]
        reasons = {record["reason"] for record in attention_records[tag]}
        is_satisfied = len(serials) == 1 and reported == serials * 2 and "repeated" in reasons
        yield "retry_loop", is_satisfied, f"{tag}: applied {serials}, got {reported}, stopped for {sorted(reasons)}"


def check_duplicate_calls(logs):
    for tag, end, serials in _iterate_completed(logs, "duplicate-call"):
        is_reuse_reported = _get_answer(end).count("nothing was sent") == 1
        is_satisfied = len(serials) == 1 and _list_reported_serials(end) == serials * 2 and is_reuse_reported
        yield "duplicate_call", is_satisfied, f"{tag}: applied {serials}, answered {_get_answer(end)!r}"


def check_timeouts(logs):
    for tag, end, serials in _iterate_completed(logs, "timeout"):
        serials += [applied["serial"] for applied in logs.applied[f"{tag}/fallback"]]
        (result,) = end["output"]["results"]
        yield "withdrawal", serials == [result["serial"]], f"{tag}: applied {serials}, got {result['serial']}"
        values = [request["value"] for part in ("pay", "fallback") for request in logs.requests[f"{tag}/{part}"]]
        yield "signal_delivery", set(values) == {7}, f"{tag}: the signal 7 reached the external service as {values}"


CHECKS = (check_failed_turns, check_tool_retries, check_retry_loops, check_duplicate_calls, check_timeouts)
