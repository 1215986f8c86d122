"""A chaos run's three logs, indexed for the checks."""

from collections import defaultdict

# A worker may have claimed an attempt just before a fault, or may report one just after it.
TOLERANCE_SECONDS = 1.0


def group_records(records, record_type, field):
    grouped = defaultdict(list)
    for record in records:
        if record["record_type"] == record_type:
            grouped[record[field]].append(record)
    return grouped


def index_records(records, record_type, field):
    return {value: record for value, (record,) in group_records(records, record_type, field).items()}


def list_related_ends(end):
    """Return the `ended` records of an order's execution, its children and its fork."""
    return [end, *end["children"], *filter(None, [end["fork"]])]


class LogIndex:
    def __init__(self, clients, target, faults):
        self.clients, self.target, self.faults = clients, target, faults
        self.plans = index_records(clients, "planned", "tag")
        self.ends = index_records(clients, "ended", "tag")
        self.cancels = group_records(clients, "cancelling", "execution")
        self.decisions = group_records(clients, "deciding", "tag")
        self.votes = group_records(clients, "voting", "tag")
        self.requests = group_records(target, "request", "tag")
        self.requests_by_execution = group_records(target, "request", "execution")
        self.responses = index_records(target, "response", "serial")
        self.applied = group_records(target, "applied", "tag")
        self.webhook_events = group_records(target, "webhook_event", "execution_id")
        (self.final_listing,) = (record for record in clients if record["record_type"] == "stored")
        self.fork_ids = {end["fork"]["execution"] for end in self.ends.values() if end["fork"]}

    def is_worker_affected(self, pid, interval_start, interval_end, kinds=None):
        """Return whether a fault of one of `kinds` (by default, any) disconnected the worker `pid` in the interval.

        A fault of a server, the ledger or an orchestrator does not count.
        """
        return any(
            pid in fault["pids"]
            and fault["started_at"] <= interval_end
            and fault["at"] + TOLERANCE_SECONDS >= interval_start
            for fault in self.faults
            if kinds is None or fault["kind"] in kinds
        )
