"""Parses only the fields of a receipt that a search needs, because an export parses a receipt for each call."""

import msgspec
from msgspec import Struct, field

from recibo_contracts.calls.models import AttemptOutcome, CallKind, WaitReason, compute_idempotency_key


class PartialAttempt(Struct):
    started: float
    lookup: bool = False
    outcome: AttemptOutcome | None = None


class PartialPrincipal(Struct):
    name: str


class PartialDecision(Struct):
    by: PartialPrincipal
    approved: bool | None = None


class PartialApprovalState(Struct):
    votes: tuple[PartialDecision, ...] = ()
    other_votes: tuple[PartialDecision, ...] | None = None


class PartialFailure(Struct):
    message: str


class PartialReceipt(Struct):
    """Each field, at every level, has the name, the stored key and the default that it has in `Receipt`."""

    id: str
    kind: CallKind
    name: str
    key: str | None = None
    key_generation: int | None = None
    wait_reason: WaitReason | None = field(default=None, name="hold")
    attempts: tuple[PartialAttempt, ...] = ()
    approval_state: PartialApprovalState | None = field(default=None, name="ballot")
    decision: PartialDecision | None = None
    resolved_by: str | None = None
    reused_call_id: str | None = field(default=None, name="shares")
    error: PartialFailure | None = None

    @property
    def idempotency_key(self) -> str:
        return compute_idempotency_key(self.id, self.name, self.key, self.key_generation)

    def list_votes(self) -> list[PartialDecision]:
        """Return the approvals of the call's current input, and then the vote that decided the approval."""
        if (approval := self.approval_state) is None:
            return []
        return [*(approval.other_votes or ()), *approval.votes, *([self.decision] if self.decision else [])]


_decoder = msgspec.json.Decoder(PartialReceipt)


def parse_partial_receipt(data: str | None, call_id: str) -> PartialReceipt | None:
    """Return None for a missing or unparsable receipt, which must not fail a read of many calls."""
    try:
        receipt = _decoder.decode(data or "")
    except msgspec.DecodeError:
        return None
    return receipt if receipt.id == call_id else None
