"""Checks of flow control, based on the start and end times of attempts at the external service."""

from collections import Counter

from tests.chaos.log_index import TOLERANCE_SECONDS, group_records, index_records

CONCURRENCY_LIMITS = {"limited": 2, "undo": 8}
RATE_LIMITS = {"pay-throttled": 5}


def _list_unaffected_requests(logs, name):
    """Return the requests for `name` with their end times, sorted by start.

    Workers that a fault affected are excluded, because they may continue an attempt that no longer counts.
    """
    requests = group_records(logs.target, "request", "name")[name]
    with_end_times = [
        request | {"ended_at": logs.responses.get(request["serial"], request)["at"]} for request in requests
    ]
    unaffected = [
        request
        for request in with_end_times
        if not logs.is_worker_affected(request["pid"], request["at"], request["ended_at"])
    ]
    return sorted(unaffected, key=lambda request: request["at"])


def check_concurrency_limits(logs):
    for name, limit in CONCURRENCY_LIMITS.items():
        running = []
        for request in _list_unaffected_requests(logs, name):
            running = [*(other for other in running if other["ended_at"] > request["at"]), request]
            yield "concurrency_limit", len(running) <= limit, str([other["tag"] for other in running])


def check_rate_limits(logs):
    """Simulate a leaky bucket that holds the permitted burst, plus the jitter between a claim and its request."""
    for name, rate in RATE_LIMITS.items():
        level, previous_at = 0, 0
        for request in _list_unaffected_requests(logs, name):
            level, previous_at = max(0, level - (request["at"] - previous_at) * rate) + 1, request["at"]
            yield (
                "rate_limit",
                level <= 1 + rate * (0.1 + TOLERANCE_SECONDS),
                f"{request['tag']}: {level:.1f} ahead of the rate",
            )


def check_admission_order(logs):
    """Check priority and fairness while a batch has more unstarted calls than the limit, so that some are queued."""
    limit = CONCURRENCY_LIMITS["limited"]
    first_attempts = [
        (request["at"], _get_plan(logs, request))
        for request in _list_unaffected_requests(logs, "limited")
        if request["attempt"] == 1
    ]
    all_attempts = [
        (request["at"], _get_plan(logs, request))
        for request in group_records(logs.target, "request", "name")["limited"]
    ]
    for tag, enqueued in index_records(logs.clients, "enqueued", "tag").items():
        if (plan := logs.plans[tag])["effect"] != "limited":
            continue
        queued_until = max([at for at, other in first_attempts if other is plan][:-limit], default=0)
        started_plans = [other for at, other in first_attempts if enqueued["at"] < at < queued_until]
        lower_priority_count = sum(other["priority"] < plan["priority"] for other in started_plans)
        yield (
            "priority",
            lower_priority_count <= limit,
            f"{lower_priority_count} calls of a lower priority overtook {tag}",
        )
        counts_by_key = Counter(
            _get_fairness_key(other) for other in started_plans if other["priority"] == plan["priority"]
        )
        own_count = sum(
            enqueued["at"] < at < queued_until and _get_fairness_key(other) == _get_fairness_key(plan)
            for at, other in all_attempts
        )
        # Besides the calls that were already admitted, another key may be one call ahead at each end of the interval.
        yield (
            "fairness",
            max(counts_by_key.values(), default=0) <= own_count + 2 * limit + 2,
            f"{tag} started {own_count} calls: {counts_by_key}",
        )


def _get_plan(logs, request):
    return logs.plans[request["tag"].partition("/")[0]]


def _get_fairness_key(plan):
    return plan["labels"]["tenant"], plan["priority"]


CHECKS = (check_concurrency_limits, check_rate_limits, check_admission_order)
