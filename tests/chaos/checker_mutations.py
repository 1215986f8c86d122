"""Mutations of a clean run's logs. Each violates one of the checker's rules."""

import itertools

from tests.chaos.dispatch_checks import NOT_STARTED_PREFIX
from tests.chaos.log_index import group_records
from tests.chaos.specialist_checks import SPECIALIST_FLOW

MUTATIONS = []
_serials = itertools.count(-1, -1)


def violates(rule):
    def register(mutate):
        MUTATIONS.append((rule, mutate))
        return mutate

    return register


def find_plan(logs, flow, **fields):
    """Return the first plan of `flow` that has `fields`. The workload never cancels that plan at random."""
    return next(plan for plan in logs.plans.values() if (fields | {"flow": flow}).items() <= plan.items())


def find_end(logs, flow, **fields):
    return logs.ends[find_plan(logs, flow, **fields)["tag"]]


def find_applied(logs, flow, part, **fields):
    (record,) = logs.applied[f"{find_plan(logs, flow, **fields)['tag']}/{part}"]
    return record


def add_request(logs, name, at, duration=0, **changes):
    """Add a request and its response, from a worker that no fault affected, and return its serial."""
    request = group_records(logs.target, "request", "name")[name][0] | {
        "serial": next(_serials),
        "pid": -1,
        "at": at,
        "attempt": 1,
    }
    logs.target += [
        request | changes,
        {"record_type": "response", "serial": request["serial"], "at": at + duration, "do": "return"},
    ]
    return request["serial"]


def add_undo(logs, end, original):
    tag = f"{original['tag']}/undo"
    serial = add_request(logs, "undo", end["at"], tag=tag, execution=end["execution"])
    logs.target.append(
        {"record_type": "applied", "at": end["at"], "serial": serial, "tag": tag, "value": original["serial"]}
    )


@violates("unfinished")
def remove_an_execution_end(logs):
    logs.clients.remove(find_end(logs, "sequence"))


@violates("wrong_output")
def change_a_result(logs):
    find_end(logs, "sequence")["output"]["results"][0]["serial"] = -1


@violates("wrong_output")
def reject_a_key_within_its_retention(logs):
    find_end(logs, "keyed").update(status="failed", error={"category": "key_conflict", "message": ""})


@violates("wrong_output")
def count_a_repeated_signal_twice(logs):
    find_end(logs, "waiting")["output"]["results"][0]["value"] = [7, 7]


@violates("wrong_output")
def hide_an_edit_from_the_graph(logs):
    first, paid, _ = find_end(logs, "quorum")["output"]["results"]
    paid["after"] = first["serial"]


@violates("duplicate_effect")
def apply_twice(logs):
    logs.target.append(find_applied(logs, "sequence", "pay") | {"serial": -1})


@violates("missing_effect")
def remove_an_applied_effect(logs):
    logs.target.remove(find_applied(logs, "sequence", "pay"))


@violates("misreported_effect")
def report_an_applied_effect_as_failed(logs):
    find_end(logs, "sequence")["calls"][-1]["state"] = "failed"


@violates("unapproved")
def approve_another_input(logs):
    for decision in logs.decisions[f"{find_plan(logs, 'approval')['tag']}/pay"]:
        decision["value"] = -1


@violates("rerun")
def run_a_specialist_again(logs):
    add_request(logs, "work", 0, tag=f"{find_plan(logs, 'sequence')['tag']}/a", call="another", execution="another")


@violates("api_rejection")
def reject_a_request(logs):
    logs.clients.append({"record_type": "api_rejection", "status": 404})


@violates("approval_quorum")
def pay_the_input_from_before_the_edit(logs):
    tag = f"{find_plan(logs, 'quorum')['tag']}/pay"
    logs.requests[tag][0]["value"] = logs.votes[tag][0]["value"]


@violates("approval_quorum")
def pay_before_the_second_vote(logs):
    tag = f"{find_plan(logs, 'quorum')['tag']}/pay"
    logs.requests[tag][0]["at"] = logs.votes[tag][1]["at"]


@violates("undo")
def skip_an_undo(logs):
    logs.target.remove(find_applied(logs, "saga", "second/undo", ending="fail"))


@violates("undo")
def undo_twice(logs):
    add_undo(logs, find_end(logs, "saga", ending="fail"), find_applied(logs, "saga", "first", ending="fail"))


@violates("undo")
def undo_in_the_wrong_order(logs):
    first, third = (find_applied(logs, "saga", f"{part}/undo", ending="fail") for part in ("first", "third"))
    first["at"], third["at"] = third["at"], first["at"]


@violates("undo")
def undo_an_unapplied_effect(logs):
    logs.target.remove(find_applied(logs, "saga", "third", ending="fail"))


@violates("undo")
def undo_after_a_success(logs):
    add_undo(logs, find_end(logs, "saga", ending="complete"), find_applied(logs, "saga", "third", ending="complete"))


@violates("children")
def let_a_child_outlive_a_cancel(logs):
    find_end(logs, "parent", ending="cancel")["children"].append(
        find_end(logs, "parent", ending="retry")["children"][0]
    )


@violates("children")
def start_a_new_child_at_a_retry(logs):
    add_request(logs, "work", 0, tag=f"{find_plan(logs, 'parent', ending='retry')['tag']}/0/work", execution="another")


@violates("fork")
def pay_again_in_a_fork(logs):
    add_request(logs, "pay-approved", 0, execution=find_end(logs, "sequence")["fork"]["execution"])


@violates("move")
def stay_on_the_old_version(logs):
    tag, (move,) = next(
        item for item in group_records(logs.clients, "moved", "tag").items() if logs.ends[item[0]]["output"]
    )
    logs.ends[tag]["output"]["version"] = move["old_version"]


@violates("early_timer")
def start_before_the_delay(logs):
    plan = find_plan(logs, "subgraph")
    logs.requests[f"{plan['tag']}/a"][0]["at"] = plan["at"] + plan["delay"] / 2


@violates("early_timer")
def cancel_before_the_deadline(logs):
    find_plan(logs, "saga", ending="deadline")["deadline"] += 3600


@violates("schedule")
def fire_twice(logs):
    event = next(events[0] for events in logs.webhook_events.values() if "scheduled_for" in events[0]["labels"])
    logs.target.append(event | {"execution_id": "another"})


@violates("undelivered_event")
def drop_a_terminal_event(logs):
    for event in logs.webhook_events[find_end(logs, "sequence")["execution"]]:
        event["acknowledged"] &= event["type"] != "execution.completed"


@violates("event_order")
def swap_two_events(logs):
    events = logs.webhook_events[find_end(logs, "sequence")["execution"]]
    logs.target.insert(0, max(events, key=lambda event: event["number"]) | {"acknowledged": True})


@violates("event_order")
def skip_a_rejected_event(logs):
    events = logs.webhook_events[find_end(logs, "sequence")["execution"]]
    for event in events:
        event["acknowledged"] &= event["number"] != events[0]["number"]


@violates("event_order")
def sign_with_another_key(logs):
    logs.webhook_events[find_end(logs, "sequence")["execution"]][0]["signed"] = False


@violates("retention")
def retain_an_erased_execution(logs):
    logs.final_listing["executions"].append(find_end(logs, "waiting")["execution"])


@violates("retention")
def retain_expired_executions(logs):
    logs.final_listing["requested_at"] += 3600


@violates("concurrency_limit")
def exceed_the_concurrency_limit(logs):
    for at in range(3):
        add_request(logs, "limited", at, duration=3)


@violates("rate_limit")
def exceed_the_rate_limit(logs):
    for index in range(20):
        add_request(logs, "pay-throttled", index / 10)


def add_overtaking_requests(logs, overtaking_plan, waiting_plan, count):
    """Start `count` calls of `overtaking_plan` while the calls of `waiting_plan` are queued."""
    (enqueued,) = group_records(logs.clients, "enqueued", "tag")[waiting_plan["tag"]]
    enqueued["at"] = 0
    for at, plan in enumerate([overtaking_plan] * count + [waiting_plan] * 3, 1):
        add_request(logs, "limited", at, tag=f"{plan['tag']}/0")


@violates("priority")
def serve_a_low_priority_first(logs):
    add_overtaking_requests(logs, find_plan(logs, "batch", priority=0), find_plan(logs, "batch", priority=10), 3)


@violates("fairness")
def serve_one_tenant_only(logs):
    add_overtaking_requests(
        logs, find_plan(logs, "batch", priority=0), find_plan(logs, "batch", priority=0, width=6), 30
    )


def add_duplicate_payment(logs, flow):
    logs.target.append(find_applied(logs, flow, "pay") | {"serial": -1})


def replace_in_answer(logs, flow, old, new):
    answer = find_end(logs, flow)["output"]["messages"][-1]
    answer["content"] = answer["content"].replace(old, new)


@violates("failed_turn")
def pay_again_in_the_next_turn(logs):
    add_duplicate_payment(logs, "failed-turn")


@violates("failed_turn")
def hide_the_result_from_the_next_turn(logs):
    replace_in_answer(logs, "failed-turn", "serial", "error")


@violates("tool_retry")
def pay_again_in_a_retried_tool(logs):
    add_duplicate_payment(logs, "tool-retry")


@violates("retry_loop")
def pay_again_in_a_loop(logs):
    add_duplicate_payment(logs, "retry-loop")


@violates("retry_loop")
def reuse_a_result_without_an_operator(logs):
    for record in group_records(logs.clients, "attention", "tag")[find_plan(logs, "retry-loop")["tag"]]:
        logs.clients.remove(record)


@violates("duplicate_call")
def pay_for_a_duplicate_tool_call(logs):
    add_duplicate_payment(logs, "duplicate-call")


@violates("duplicate_call")
def hide_the_reuse_from_the_model(logs):
    replace_in_answer(logs, "duplicate-call", "nothing was sent", "it was sent")


@violates("withdrawal")
def apply_both_a_payment_and_its_fallback(logs):
    tag = find_plan(logs, "timeout")["tag"]
    other_part = "fallback" if logs.applied[f"{tag}/pay"] else "pay"
    logs.target.append({"record_type": "applied", "at": 0, "serial": -1, "tag": f"{tag}/{other_part}", "value": 7})


@violates("signal_delivery")
def lose_a_signal_to_a_withdrawn_wait(logs):
    add_request(logs, "pay", 0, tag=f"{find_plan(logs, 'timeout')['tag']}/fallback", value=8)


@violates("specialist_effect")
def pay_again_in_a_retried_specialist(logs):
    logs.target.append(find_applied(logs, SPECIALIST_FLOW, "pay", ending="handler-error") | {"serial": -1})


@violates("specialist_effect")
def fail_a_specialist_before_its_payment(logs):
    logs.target.remove(find_applied(logs, SPECIALIST_FLOW, "pay", ending="fail"))


@violates("specialist_output")
def invent_a_result_in_a_specialist(logs):
    find_end(logs, SPECIALIST_FLOW, ending="complete")["output"]["results"][0]["serial"] = -1


@violates("specialist_retry")
def omit_the_failed_attempt_of_a_specialist(logs):
    del find_end(logs, SPECIALIST_FLOW, ending="model-error")["calls"][0]["history"][:-1]


@violates("model_replay")
def request_a_tool_call_again_after_its_effect(logs):
    applied = find_applied(logs, SPECIALIST_FLOW, "pay", ending="model-error")
    logs.target.append({"record_type": "tool_call", "at": applied["at"], "tag": applied["tag"], "amount": -1})


@violates("model_replay")
def pay_an_amount_that_the_model_did_not_choose(logs):
    logs.requests[find_applied(logs, SPECIALIST_FLOW, "pay", ending="complete")["tag"]][0]["value"] = -1


@violates("unapproved")
def pay_in_a_specialist_before_the_approval(logs):
    logs.requests[find_applied(logs, SPECIALIST_FLOW, "pay", ending="approval")["tag"]][0]["at"] = 0


@violates("undo")
def skip_the_undo_of_a_failed_specialist(logs):
    logs.target.remove(find_applied(logs, SPECIALIST_FLOW, "pay/undo", ending="fail"))


@violates("unrecorded_result")
def record_another_result_than_the_graph_used(logs):
    find_end(logs, "subgraph")["calls"][0]["output"]["serial"] = -1


@violates("unrecorded_run")
def report_an_attempt_that_ran_as_not_started(logs):
    for attempt in find_end(logs, "sequence")["calls"][0]["history"]:
        attempt["message"] = NOT_STARTED_PREFIX


@violates("rerun")
def retry_an_attempt_that_succeeded(logs):
    request = logs.requests[f"{find_plan(logs, 'sequence')['tag']}/a"][-1]
    fields = {name: request[name] for name in ("tag", "call", "execution")}
    for attempt in (100, 101):
        add_request(logs, "work", request["at"], **fields, attempt=attempt)


@violates("lost_attempt")
def count_a_lost_grant_as_an_attempt(logs):
    call = find_end(logs, "sequence")["calls"][0]
    call["history"][0]["category"] = "timeout"
    logs.faults.append({"kind": "lost-grant", "pids": [], "calls": [call["id"]], "worker_pid": -1})


@violates("missed_fault")
def hit_no_reply(logs):
    logs.faults[:] = [fault for fault in logs.faults if fault["kind"] != "lost-reply"]
