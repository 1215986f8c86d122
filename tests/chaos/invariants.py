"""Checks of every execution's guarantees: the expected outcome, each effect applied once, and no unjustified rerun."""

import itertools
from collections import defaultdict

from tests.chaos.agent_checks import AGENT_FLOWS
from tests.chaos.log_index import group_records
from tests.chaos.specialist_checks import SPECIALIST_FLOW

_STEPS_BY_FLOW = {
    "sequence": ["a", "b", "pay"],
    "subgraph": ["a", "pay", "b", "c"],
    "approval": ["a", "pay", "b"],
    "quorum": ["a", "pay", "b"],
    "keyed": ["a", "pay"],
    "waiting": ["pay"],
    "nondeterministic": ["pay"],
    "saga": ["first", "second", "third"],
    "moving": ["pay", "b"],
}
_BRANCHING_FLOWS = ("fan-out", "parent")


def check_outcomes(logs):
    for tag in logs.plans:
        yield "unfinished", tag in logs.ends, tag
        yield "api_rejection", True, tag
    for record in logs.clients:
        if record["record_type"] == "api_rejection":
            yield "api_rejection", False, str(record)
    for tag, end in logs.ends.items():
        error = _find_outcome_error(logs, logs.plans[tag], end)
        yield "wrong_output", error is None, f"{tag}: {error}"


def _find_outcome_error(logs, plan, end):
    ending = plan.get("ending")
    if end["status"] == "cancelled":
        reasons = {cancel["reason"] for cancel in logs.cancels[end["execution"]]}
        allowed = {"planned", "diverged"} if plan["flow"] == "nondeterministic" else {"planned"}
        timed_out = ending == end["error"]["category"] == "deadline"
        return None if timed_out or (reasons and reasons <= allowed) else f"cancelled, for {sorted(reasons)}"
    if end["status"] == "failed" and ending == "fail" and "As planned." in end["error"]["message"]:
        return None
    if end["status"] == "failed" and plan["flow"] == "keyed" and _is_key_owner_pruned(logs, plan, end):
        return None
    if end["status"] != "completed" or ending in ("fail", "cancel", "deadline"):
        return f"{end['status']}: {end['error']}"
    if plan["flow"] in (*AGENT_FLOWS, SPECIALIST_FLOW):  # `agent_checks` and `specialist_checks` check their output.
        return None
    results = end["output"]["results"]
    if [result["tag"] for result in results] != _list_expected_tags(plan):
        return f"its steps were {[result['tag'] for result in results]}"
    previous_value = [7, 8] if plan["flow"] == "waiting" else None
    for result in results:
        if error := _find_result_error(logs, plan, result, previous_value):
            return f"{result['tag']} {error}"
        is_branch_end = plan["flow"] in _BRANCHING_FLOWS and result["tag"].endswith("pay")
        previous_value = (
            None if is_branch_end or plan["flow"] in ("keyed", "batch") else result.get("serial", previous_value)
        )
    return None


def _is_key_owner_pruned(logs, plan, end):
    """Return whether the execution failed because its key was looked up after the retention of the key's effect."""
    return end["error"]["category"] == "key_conflict" and any(
        applied["at"] + logs.final_listing["retention"] < end["calls"][-1]["settled_at"]
        for applied in logs.applied.get(f"{plan['key']}/pay", ())
    )


def _find_result_error(logs, plan, result, previous_value):
    tag, expected = result["tag"], None
    if tag.startswith("declined") and tag.endswith("/pay"):
        expected = "not_applied"
    elif any(not decision["approved"] for decision in logs.decisions[tag]):
        expected = "rejected"
    if result.get("failed") != expected:
        return f"failed with {result.get('failed')}, and not {expected}"
    if expected:
        return None
    requests = [request for request in logs.requests[tag] if request["execution"] not in logs.fork_ids]
    if result["serial"] not in {request["serial"] for request in requests}:
        return "has a result that the external service never returned"
    # Every attempt's input must be the previous step's result, or the value that an approver substituted.
    expected_input = logs.votes[tag][-1]["value"] if logs.votes[tag] else previous_value
    if plan["flow"] == "nondeterministic":
        expected_input = result["after"]
    inputs = [result["value"], result["after"], *(request["value"] for request in requests)]
    return None if all(input == expected_input for input in inputs) else f"had inputs {inputs}"


def _list_expected_tags(plan):
    tag = plan["tag"]
    if plan["flow"] in _BRANCHING_FLOWS:
        return [*(f"{tag}/{index}/{part}" for index in range(plan["width"]) for part in ("work", "pay")), f"{tag}/join"]
    if plan["flow"] == "batch":
        return [f"{tag}/{index}" for index in range(plan["width"])]
    return [
        f"{plan['key'] if plan['flow'] == 'keyed' and part == 'pay' else tag}/{part}"
        for part in _STEPS_BY_FLOW[plan["flow"]]
    ]


def check_effects(logs):
    reported = defaultdict(list)
    for end in logs.ends.values():
        all_calls = [call for related in (end, *end["children"]) for call in related["calls"]]
        for call in (call for call in all_calls if call["kind"] == "effect"):
            tag = f"{call['input']['input']['tag']}/undo" if call["name"] == "undo" else call["input"]["tag"]
            reported[tag].append(call)
    for tag, calls in reported.items():
        serials = [applied["serial"] for applied in logs.applied[tag]]
        for call in calls:
            if call["state"] == "completed":
                yield "missing_effect", call["output"]["serial"] in serials, tag
            else:  # Under a business key, another execution's call may have applied it.
                is_applied_by_other_call = tag.startswith("key") and any(
                    other["state"] == "completed" for other in calls
                )
                yield "misreported_effect", is_applied_by_other_call or not serials, tag
    for tag, applied in logs.applied.items():
        if applied:
            yield "duplicate_effect", len(applied) == 1, f"{tag}: {len(applied)} times"


def check_approvals(logs):
    requests = group_records(logs.target, "request", "name")
    for request in requests["pay-approved"]:
        decisions = _list_prior_answers(request, logs.decisions)
        yield "unapproved", any(decision["approved"] for decision in decisions), request["tag"]
    for request in requests["pay-quorum"]:
        principals = {vote["principal"] for vote in _list_prior_answers(request, logs.votes)}
        yield (
            "approval_quorum",
            len(principals) >= 2,
            f"{request['tag']}: {request['value']!r} had the votes of {sorted(principals)}",
        )


def _list_prior_answers(request, answers):
    return [
        record
        for record in answers[request["tag"]]
        if record["value"] == request["value"] and record["at"] <= request["at"]
    ]


def check_reruns(logs):
    tasks = defaultdict(list)
    for request in group_records(logs.target, "request", "action")["work"]:
        tasks[request["tag"], request["execution"] in logs.fork_ids].append(request)
    for (tag, _), requests in tasks.items():
        pairs = itertools.pairwise(sorted(requests, key=lambda request: request["attempt"]))
        unexplained = [
            (earlier["attempt"], later["attempt"])
            for earlier, later in pairs
            if not _is_rerun_justified(logs, earlier, later)
        ]
        yield "rerun", not unexplained, f"{tag}: attempts {unexplained}"


def _is_rerun_justified(logs, earlier, later):
    worker_interval = (earlier["pid"], *sorted((earlier["at"], later["at"])))
    if earlier["call"] != later["call"]:
        return False
    if earlier["attempt"] == later["attempt"]:  # A worker that is shutting down releases its attempt.
        return logs.is_worker_affected(*worker_interval, ("term",))
    has_failed = logs.responses.get(earlier["serial"], {}).get("do") in ("fail", "give_up")
    return has_failed or logs.is_worker_affected(*worker_interval)


CHECKS = (check_outcomes, check_effects, check_approvals, check_reruns)
