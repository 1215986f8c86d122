"""Checks a chaos run against the logs of its clients, its external service and its faults. It imports no Recibo module.

Each check yields one tuple for each case that it examined: the rule, whether it is satisfied, and a failure message.
"""

from tests.chaos import (
    agent_checks,
    dispatch_checks,
    feature_checks,
    flow_control_checks,
    invariants,
    specialist_checks,
)
from tests.chaos.log_index import LogIndex

RULES = {
    "unfinished": "Every accepted execution ended",
    "wrong_output": "Each ended with the expected output",
    "duplicate_effect": "No effect was applied twice",
    "missing_effect": "No effect reported applied is missing",
    "misreported_effect": "No effect reported failed was applied",
    "unapproved": "No effect ran unapproved",
    "rerun": "No specialist ran again without a cause",
    "api_rejection": "The API rejected no valid request",
    "approval_quorum": "Two principals approved each edited input, and the external service received it",
    "undo": "Effects applied before a failure or cancellation were undone once, in reverse order",
    "children": "Children ran once, and followed their parent's cancellation or retry",
    "fork": "No fork repeated an effect",
    "move": "A moved execution ended on its new version",
    "early_timer": "No delay or deadline elapsed early",
    "schedule": "No scheduled time fired twice",
    "undelivered_event": "The webhook received every terminal event",
    "event_order": "Each execution's events arrived signed and in order",
    "retention": "Erased and expired executions were deleted",
    "concurrency_limit": "No capability exceeded its max_concurrency",
    "rate_limit": "No capability exceeded its rate",
    "priority": "Lower priorities waited for higher ones",
    "fairness": "Tenants were admitted fairly",
    "failed_turn": "The turn after a failed one got its payment's result",
    "tool_retry": "A tool that was retried paid once",
    "retry_loop": "A retry loop stopped for an operator, and paid once",
    "duplicate_call": "A model that repeated a tool call paid once, and was notified",
    "withdrawal": "Either a payment with a timeout or its fallback was applied",
    "signal_delivery": "No wait that timed out consumed a signal",
    "specialist_effect": "Each effect that a specialist's model requested was applied once, unless it was rejected",
    "specialist_output": "Each specialist returned the external service's result of its effect",
    "specialist_retry": "A model error or handler error after an effect caused another attempt",
    "model_replay": "No model response that led to an effect was requested again",
    "unrecorded_result": "Each graph used the results that the ledger recorded",
    "unrecorded_run": "Each run of a handler is recorded as a started attempt",
    "lost_attempt": "No lost grant or reply cost an attempt",
    "missed_fault": "Each kind of dispatch fault hit a message",
}
_CHECKS = (
    *invariants.CHECKS,
    *feature_checks.CHECKS,
    *flow_control_checks.CHECKS,
    *agent_checks.CHECKS,
    *specialist_checks.CHECKS,
    *dispatch_checks.CHECKS,
)


class Checker:
    def __init__(self, clients, target, faults):
        self.log_index = LogIndex(clients, target, faults)
        self.case_counts = dict.fromkeys(RULES, 0)
        self.violations = {rule: [] for rule in RULES}

    def check(self):
        for check in _CHECKS:
            for rule, is_satisfied, details in check(self.log_index):
                self.case_counts[rule] += 1
                if not is_satisfied:
                    self.violations[rule].append(details)
        return self

    @property
    def is_clean(self):
        return not any(self.violations.values())
