"""Tracks the credits that workers have offered to this orchestrator.

A credit is only an estimate of a free slot. A worker rejects a grant that it can't start, and the call is then queued.
"""

import itertools
import time
from collections import defaultdict
from dataclasses import dataclass

from recibo_contracts import messages
from recibo_contracts.calls.direct_dispatch import allows_direct_dispatch
from recibo_contracts.calls.models import CallKind

OFFER_TTL_SECONDS = 1.25
"""A worker repeats its offer every 0.5 s. One that has missed two offers may be blocked or gone."""


@dataclass(slots=True, eq=False)
class WorkerOffer:
    capability: str
    worker_id: str
    policy: messages.WorkerPolicy
    credits: int = 0
    unsent_count: int = 0
    """The grants that are being committed, which the worker's next offer can't include yet."""
    received_at: float = 0
    clock_offset: float = 0
    """A lower bound of the worker's monotonic time minus this process's."""
    last_grant_number: int = 0

    def mark_grant_sent(self) -> None:
        self.unsent_count -= 1


class CreditTable:
    def __init__(self) -> None:
        self._offers: dict[str, dict[str, WorkerOffer]] = defaultdict(dict)
        """By capability and worker id."""
        self._grant_numbers = itertools.count(1)

    def update_offer(self, capability: str, message: messages.WorkerCredits) -> None:
        offers, now, policy = self._offers[capability], time.monotonic(), message.worker_policy
        offer = offers.get(message.worker)
        if offer is None:
            if policy is None or not allows_direct_dispatch(policy.kind, policy.policy):
                return
            for worker_id in [id for id, other in offers.items() if now - other.received_at > OFFER_TTL_SECONDS]:
                del offers[worker_id]
            offer = offers[message.worker] = WorkerOffer(capability, message.worker, policy)
        offer.credits = message.credits - offer.unsent_count
        offer.received_at, offer.clock_offset = now, message.clock - now

    def remove_offer(self, capability: str, worker_id: str) -> None:
        self._offers.get(capability, {}).pop(worker_id, None)

    def take_credit(self, capability: str, kind: CallKind) -> WorkerOffer | None:
        """Use a credit of the worker that has the most. Workers with equal credits are used in turn."""
        cutoff = time.monotonic() - OFFER_TTL_SECONDS
        offer = max(
            (
                offer
                for offer in self._offers[capability].values()
                if offer.credits > 0 and offer.received_at > cutoff and offer.policy.kind == kind
            ),
            key=lambda offer: (offer.credits, -offer.last_grant_number),
            default=None,
        )
        if offer:
            offer.credits -= 1
            offer.unsent_count += 1
            offer.last_grant_number = next(self._grant_numbers)
        return offer
