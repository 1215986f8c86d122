"""Checks of undo, children, forks, moves, time, notifications and removal."""

from collections import defaultdict

from tests.chaos.log_index import group_records, index_records, list_related_ends

_TERMINAL_EVENTS = {"execution.completed", "execution.failed", "execution.cancelled"}
# Pruning runs ten times per retention period, and faults delay it.
# A child or a fork is pruned one round after its parent or source.
_PRUNING_LAG_SECONDS = 30


def check_undos(logs):
    applied = index_records(logs.target, "applied", "serial")
    for tag, root_end in logs.ends.items():
        for end in list_related_ends(root_end):
            own_records = [
                applied[record["serial"]]
                for record in logs.requests_by_execution[end["execution"]]
                if record["serial"] in applied
            ]
            own_records.sort(key=lambda record: record["at"])
            effects = [record for record in own_records if not record["tag"].endswith("/undo")]
            effects_to_undo = effects[::-1] if tag.startswith("undoable") and end["status"] != "completed" else []
            actual = [(record["tag"], record["value"]) for record in own_records[len(effects) :]]
            if effects_to_undo or actual or tag.startswith("undoable"):
                expected = [(f"{record['tag']}/undo", record["serial"]) for record in effects_to_undo]
                yield "undo", actual == expected, f"{tag}, {end['status']}: {[record['tag'] for record in own_records]}"


def check_children(logs):
    retried = group_records(logs.clients, "retrying", "tag")
    for tag, end in logs.ends.items():
        if (plan := logs.plans[tag])["flow"] != "parent":
            continue
        statuses = [child["status"] for child in end["children"]]
        if end["status"] == "completed":
            is_satisfied = statuses == ["completed"] * plan["width"] and (tag in retried) == (plan["ending"] == "retry")
        else:  # With the ending "cancel", only a cancellation ends a child.
            is_satisfied = len(statuses) <= plan["width"] and (
                plan["ending"] != "cancel" or set(statuses) <= {"cancelled"}
            )
        executed = {
            request["execution"] for index in range(plan["width"]) for request in logs.requests[f"{tag}/{index}/work"]
        }
        listed = {child["execution"] for child in end["children"]}
        yield (
            "children",
            is_satisfied and executed <= listed,
            f"{tag}, {end['status']}: {statuses}, and {len(executed)} ran",
        )


def check_forks(logs):
    for tag, end in logs.ends.items():
        if not (fork := end["fork"]):
            continue
        sent = [
            request["tag"] for request in logs.requests_by_execution[fork["execution"]] if request["action"] != "work"
        ]
        if fork["before"] == "step2":
            is_expected = fork["status"] == "completed" and fork["output"]["results"] == end["output"]["results"]
        else:  # A specialist ran again, so the payment's input changed, and the nondeterminism check must stop it.
            is_expected = {cancel["reason"] for cancel in logs.cancels[fork["execution"]]} == {"forked"}
        yield "fork", is_expected and not sent, f"{tag}, before {fork['before']}: {fork['status']}, and sent {sent}"


def check_moves(logs):
    for tag, move in index_records(logs.clients, "moved", "tag").items():
        if (end := logs.ends.get(tag)) and end["status"] == "completed":
            actual_version = end["output"].get("version")
            # A retried request may arrive late, and move the execution once more.
            yield (
                "move",
                actual_version == end["version"] != move["old_version"],
                f"{tag}: from {move['old_version']} to {move['new_version']}, ran {actual_version}",
            )


def check_timers(logs):
    for tag, end in logs.ends.items():
        plan = logs.plans[tag]
        start = plan["at"] + plan.get("delay", 0)
        if "delay" in plan:
            requests = logs.requests_by_execution[end["execution"]]
            yield "early_timer", all(request["at"] >= start for request in requests), f"{tag} started"
        if end["error"] and end["error"]["category"] == "deadline":
            event_times = [
                event["at"] for event in logs.webhook_events[end["execution"]] if event["type"] in _TERMINAL_EVENTS
            ]
            cancelled_at = min([end["at"], *event_times])
            yield "early_timer", cancelled_at >= start + plan.get("deadline", 1e9), f"{tag} was cancelled"


def check_schedules(logs):
    firings = defaultdict(list)
    for execution, events in logs.webhook_events.items():
        if events and (scheduled_for := events[0]["labels"].get("scheduled_for")):
            firings[scheduled_for].append(execution)
    for scheduled_for, executions in firings.items():
        yield "schedule", len(executions) == 1, f"{scheduled_for}: {executions}"


def check_notifications(logs):
    # Erasure also deletes an execution's undelivered events.
    erasing = group_records(logs.clients, "erasing", "tag")
    erased = {
        end["execution"] for tag, root_end in logs.ends.items() if tag in erasing for end in list_related_ends(root_end)
    }
    statuses = {
        end["execution"]: end["status"] for root_end in logs.ends.values() for end in list_related_ends(root_end)
    }
    scheduled = {
        request["execution"] for tag in logs.requests if tag.startswith("scheduled") for request in logs.requests[tag]
    }
    for execution, status in (statuses | dict.fromkeys(scheduled, "completed")).items():
        if execution not in erased:
            acknowledged_types = {event["type"] for event in logs.webhook_events[execution] if event["acknowledged"]}
            yield "undelivered_event", f"execution.{status}" in acknowledged_types, f"{execution}, {status}"
    for execution, events in logs.webhook_events.items():
        seen, unacknowledged, in_order = set(), set(), True
        for event in events:
            if event["number"] not in seen:
                in_order &= not unacknowledged and event["number"] > max(seen, default=-1)
                seen.add(event["number"])
                unacknowledged.add(event["number"])
            if event["acknowledged"]:
                unacknowledged.discard(event["number"])
        signed = all(event["signed"] for event in events)
        yield (
            "event_order",
            in_order and signed,
            f"{execution}: {[event['number'] for event in events]}, signed: {signed}",
        )


def check_removals(logs):
    """Premature deletion needs no check here, because the execution's client would get 404."""
    listing = logs.final_listing
    stored, erased = set(listing["executions"]), group_records(logs.clients, "erased", "tag")
    for tag, end in logs.ends.items():
        execution_ids = {related["execution"] for related in list_related_ends(end)}
        last_activity_at = max(
            [end["at"], *(event["at"] for execution_id in execution_ids for event in logs.webhook_events[execution_id])]
        )
        is_expired = last_activity_at + 1.2 * listing["retention"] + _PRUNING_LAG_SECONDS < listing["requested_at"]
        if tag in erased or is_expired:
            yield "retention", not execution_ids & stored, f"{tag}, {'erased' if tag in erased else 'expired'}"


CHECKS = (
    check_undos,
    check_children,
    check_forks,
    check_moves,
    check_timers,
    check_schedules,
    check_notifications,
    check_removals,
)
