"""Checks of the effects that a specialist's model requests. The general checks cover their approvals and undos."""

from tests.chaos.log_index import group_records

SPECIALIST_FLOW = "paying-specialist"
RETRIED_ENDINGS = ("model-error", "handler-error")
"""With these endings, an attempt fails after the payment, and a later attempt succeeds."""


def _iterate_ends(logs):
    """Yield the plan, the end and the payment's tag of each execution of `SPECIALIST_FLOW`."""
    for tag, end in logs.ends.items():
        if (plan := logs.plans[tag])["flow"] == SPECIALIST_FLOW:
            yield plan, end, f"{tag}/pay"


def check_specialist_effects(logs):
    for plan, end, tag in _iterate_ends(logs):
        if end["status"] == "cancelled":
            continue
        applied = [{name: record[name] for name in ("tag", "value", "serial")} for record in logs.applied[tag]]
        is_rejected = any(not decision["approved"] for decision in logs.decisions[tag])
        yield "specialist_effect", len(applied) == (0 if is_rejected else 1), f"{tag}: applied {applied}"
        if end["status"] != "completed":
            continue
        expected = [{"tag": tag, "value": "rejected", "serial": 0}] if is_rejected else applied
        results = end["output"]["results"]
        yield "specialist_output", results == expected, f"{tag}: returned {results}, expected {expected}"
        if plan["ending"] in RETRIED_ENDINGS:
            history = end["calls"][0]["history"]
            outcomes = [attempt["outcome"] for attempt in history if attempt["category"] != "suspended"]
            yield "specialist_retry", len(outcomes) > 1, f"{tag}, {plan['ending']}: attempts {outcomes}"


def check_model_replays(logs):
    tool_calls = group_records(logs.target, "tool_call", "tag")
    for _, end, tag in _iterate_ends(logs):
        for call in end["calls"]:
            if call["kind"] == "effect" and call["name"] != "undo":
                earlier = [record["amount"] for record in tool_calls[tag] if record["at"] <= call["opened_at"]]
                later = [record["amount"] for record in tool_calls[tag] if record["at"] > call["opened_at"]]
                amounts = {call["input"]["value"], *(request["value"] for request in logs.requests[tag])}
                yield (
                    "model_replay",
                    not later and len(amounts) == 1 and amounts <= set(earlier),
                    f"{tag}: the effect had {amounts}, and the model chose {earlier} before it and {later} after it",
                )


CHECKS = (check_specialist_effects, check_model_replays)
