"""Checks of the safeguards of direct dispatch and eager start."""

from collections import Counter, defaultdict

from tests.chaos.agent_checks import AGENT_FLOWS
from tests.chaos.log_index import TOLERANCE_SECONDS, group_records, list_related_ends

DISPATCH_FAULT_KINDS = (
    "lost-grant",
    "late-grant",
    "lost-reply",
    "lost-acknowledgement",
    "lost-start",
    "stale-credits",
    "kill-with-uncommitted-result",
    "superseded-result",
)
NOT_STARTED_PREFIX = "The attempt did not start"
_MAX_COMPLETE_HISTORY_LENGTH = 19
"""A longer history may lack its oldest deferred attempts."""


def list_worker_calls(end):
    """Return the delegations and effects of an order's execution, its children and its fork."""
    calls = [call for related in list_related_ends(end) for call in related["calls"]]
    return [call for call in calls if call["kind"] in ("delegation", "effect")]


def index_worker_calls(logs):
    return {call["id"]: call for end in logs.ends.values() for call in list_worker_calls(end)}


def count_attempts(logs):
    """Return how many attempts of the checked calls were direct, and how many there were in total."""
    calls = index_worker_calls(logs)
    granted_ids = {id for record in logs.clients if record["record_type"] == "direct_grants" for id in record["calls"]}
    return len(granted_ids & calls.keys()), sum(len(call["history"]) for call in calls.values())


def check_fault_coverage(logs):
    hit_counts = Counter(fault["kind"] for fault in logs.faults)
    (planned_faults,) = (record for record in logs.clients if record["record_type"] == "planned_faults")
    for kind in planned_faults["kinds"]:
        yield "missed_fault", hit_counts[kind] > 0, kind


def check_recorded_results(logs):
    for tag, end in logs.ends.items():
        if end["status"] != "completed" or logs.plans[tag]["flow"] in AGENT_FLOWS:
            continue
        recorded_serials = defaultdict(list)
        for call in list_worker_calls(end):
            if call["state"] == "completed":
                recorded_serials[call["output"]["tag"]].append(call["output"]["serial"])
        for result in end["output"]["results"]:
            if "serial" in result:
                serials = recorded_serials[result["tag"]]
                details = f"{result['tag']}: the graph used {result['serial']}, and the ledger has {serials}"
                yield "unrecorded_result", result["serial"] in serials, details


def check_recorded_attempts(logs):
    requests_by_call = group_records(logs.target, "request", "call")
    for call_id, call in index_worker_calls(logs).items():
        if len(call["history"]) <= _MAX_COMPLETE_HISTORY_LENGTH:
            run_count = len(requests_by_call[call_id])
            started_count = sum(
                not (attempt["message"] or "").startswith(NOT_STARTED_PREFIX) for attempt in call["history"]
            )
            details = f"{call_id}: {run_count} runs, and {started_count} started attempts"
            yield "unrecorded_run", run_count <= started_count, details


def check_lost_messages(logs):
    calls, requests_by_call = index_worker_calls(logs), group_records(logs.target, "request", "call")
    for fault in logs.faults:
        for call in (calls[call_id] for call_id in fault.get("calls", ()) if call_id in calls):
            attempt = call["history"][0]
            is_lost = attempt["category"] in ("timeout", "worker_lost")
            # The fault has no pid if another fault had just killed the worker.
            first_pids = (request["pid"] for request in requests_by_call[call["id"]] if request["attempt"] == 1)
            is_justified = is_lost and logs.is_worker_affected(
                fault["worker_pid"] or next(first_pids, None),
                attempt["started_at"] - TOLERANCE_SECONDS,
                attempt["ended_at"],
            )
            yield "lost_attempt", not is_lost or is_justified, f"{call['id']}: {fault['kind']}, {attempt['category']}"


CHECKS = (check_fault_coverage, check_recorded_results, check_recorded_attempts, check_lost_messages)
