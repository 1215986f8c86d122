"""A model of the actual state of an external service, independent of what the ledger has recorded."""

import math
from dataclasses import dataclass, field


@dataclass
class InFlightRequest:
    """The request of a granted attempt, as the worker and the network see it."""

    call: str
    token: str
    key: str
    lookup: bool
    delivery_deadline: float
    state: str = "sent"
    """A `sent` request can still be delivered, a `landed` one was delivered, and a `dropped` one never will be."""
    result: bytes | None = None


@dataclass
class ExternalServiceModel:
    key_lifetime: float
    settles_within: float | None
    now: float = 1000.0
    sent_requests: list[InFlightRequest] = field(default_factory=list)
    applied: dict[str, list[tuple[float, bytes]]] = field(default_factory=dict)
    incorrectly_resolved: set[str] = field(default_factory=set)

    def send_attempt_request(self, call, attempt, key):
        """Send a request, which can be delivered at any later time unless its contract bounds the delay."""
        max_delay = 0 if self.key_lifetime else math.inf if self.settles_within is None else self.settles_within
        request = InFlightRequest(call, attempt.token, key, attempt.lookup, attempt.deadline + max_delay)
        if attempt.lookup:
            request.state, request.result = "dropped", self.get_applied_result(key)
        self.sent_requests.append(request)
        self.advance_model_clock(0)
        return request

    def advance_model_clock(self, seconds):
        self.now += seconds
        for request in self.sent_requests:
            if self.now >= request.delivery_deadline:
                self.discard_request(request)

    def deliver_request(self, request):
        if request.state == "sent":
            applications = self.applied.setdefault(request.key, [])
            if not applications or self.now >= applications[-1][0] + self.key_lifetime:
                applications.append((self.now, b'"%b"' % request.token.encode()))
            request.state, request.result = "landed", applications[-1][1]

    def discard_request(self, request):
        if request.state == "sent":
            request.state = "dropped"

    def get_applied_result(self, key):
        return self.applied[key][-1][1] if key in self.applied else None

    def could_apply_twice(self, request):
        """Return whether worst-case timing would apply `request` in addition to an earlier one with its key."""
        others = [other for other in self.sent_requests if other.key == request.key and other.state != "dropped"]
        first_applied_at = self.applied[request.key][0][0] if request.key in self.applied else self.now
        return (
            request.state == "sent"
            and others != [request]
            and request.delivery_deadline > first_applied_at + self.key_lifetime
        )

    def list_possibly_applied(self, call):
        return [request for request in self.sent_requests if request.call == call and request.state != "dropped"]
