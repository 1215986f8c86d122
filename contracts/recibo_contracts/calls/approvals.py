"""The rules for approvals: who may vote, and whether the votes suffice. `state_machine` applies them."""

from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from pydantic_core import from_json

from recibo_contracts import limits
from recibo_contracts.calls.models import ApprovalRule, ApprovalState, Call, CallPolicy, Decision, Principal, Receipt
from recibo_contracts.errors import Conflict, Forbidden

_DEFAULT_RULE = ApprovalRule()
_CLOCK_TOLERANCE_SECONDS = 0.001
"""PostgreSQL rounds a due time to microseconds."""


class InputEdit(NamedTuple):
    """An approver's edit: the names of the changed fields, and the complete new input as JSON."""

    fields: tuple[str, ...]
    input: bytes


def get_rule(policy: CallPolicy) -> ApprovalRule:
    return policy.rule or _DEFAULT_RULE


def get_active_policy(receipt: Receipt) -> CallPolicy:
    """Return the policy that votes are now checked against: the graph's, or a worker's that required more."""
    return (receipt.approval_state and receipt.approval_state.worker_policy) or receipt.policy


def get_allowed_roles(receipt: Receipt) -> tuple[str, ...]:
    """Return the roles that may answer now, including the escalation roles once the approval is escalated."""
    policy, escalated = get_active_policy(receipt), receipt.approval_state and receipt.approval_state.escalated
    return policy.roles + (get_rule(policy).escalate_to if escalated else ())


def get_expiry_time(receipt: Receipt, due_at: float | None) -> float | None:
    """Return when an open question expires. Until the question is escalated, `due_at` is its escalation time."""
    policy = get_active_policy(receipt)
    escalate_after = get_rule(policy).escalate_after
    if due_at is None or escalate_after is None or (receipt.approval_state and receipt.approval_state.escalated):
        return due_at
    return due_at - escalate_after + (policy.expires or 0)


def is_exempt(policy: CallPolicy, input: bytes | None) -> bool:
    """Return whether the input's absolute amount is below the threshold. A missing or invalid amount is not."""
    threshold = get_rule(policy).threshold
    if threshold is None or input is None or len(input) > limits.MAX_INLINE_BYTES:
        return False
    value: Any = from_json(input)
    for name in threshold[0].split("."):
        value = value.get(name) if isinstance(value, dict) else None
    try:
        return type(value) in (int, float, str) and Decimal(str(value)).copy_abs() < threshold[1]
    except InvalidOperation:
        return False


def check_vote(call: Call, principal: Principal, revision: int, edit: InputEdit | None) -> None:
    """Raise `Forbidden` or `Conflict` unless the approving vote of `principal` may be counted."""
    receipt, rule = call.receipt, get_rule(get_active_policy(call.receipt))
    if _is_excluded(call, rule, principal):
        raise Forbidden(
            f"{principal.name} started this execution, so others must approve it: a person with the role "
            f"{' or '.join(get_allowed_roles(receipt))}, or an integration on that person's behalf (`--as NAME`). "
            "To let a requester confirm their own request, declare the approval with `exclude_requester=False`."
        )
    if revision != receipt.revision:
        raise Conflict(
            f"The input of question {receipt.id} is at revision {receipt.revision}, not {revision}. "
            "Read it again, and answer with that revision."
        )
    if edit and (forbidden_fields := sorted(set(edit.fields) - set(rule.editable))):
        raise Forbidden(
            f"The field '{forbidden_fields[0]}' can't be edited. Editable: {', '.join(rule.editable) or 'none'}."
        )
    if (
        not edit
        and receipt.approval_state
        and any(_is_same_person(vote.by, principal) for vote in receipt.approval_state.votes)
    ):
        raise Conflict(f"{principal.name} has already approved question {receipt.id}. It needs another person.")


def find_forbidden_edit(receipt: Receipt, worker_policy: CallPolicy) -> str | None:
    """Return a field that an approver edited and that is not `editable` under `worker_policy`."""
    edited = receipt.approval_state.edited if receipt.approval_state and worker_policy.roles else ()
    return min(set(edited) - set(get_rule(worker_policy).editable), default=None)


def is_satisfied(call: Call, worker_policy: CallPolicy) -> bool:
    """Return whether the stored approval meets the worker's own copy of the rule."""
    if not worker_policy.roles:
        return True
    if find_forbidden_edit(call.receipt, worker_policy):
        return False
    vote_count = len(_find_valid_votes(call, worker_policy))
    return vote_count >= get_rule(worker_policy).count or is_exempt(worker_policy, call.input)


def adopt_worker_policy(call: Call, worker_policy: CallPolicy) -> float | None:
    """Check further votes against `worker_policy`. Return when the reopened approval next escalates or expires.

    The approval keeps its opening time and never expires later, so no earlier vote outlives its expiry. Votes that
    `worker_policy` rejects are retained, so that workers with different rules can't reopen it in turn forever.
    """
    receipt, rule = call.receipt, get_rule(worker_policy)
    valid_votes, opened_at = _find_valid_votes(call, worker_policy), _get_opening_time(call)
    approval = receipt.approval_state = receipt.approval_state or ApprovalState(exempt=True)
    lifetimes = (worker_policy.expires, None if receipt.expires_at is None else receipt.expires_at - opened_at)
    expires = min((lifetime for lifetime in lifetimes if lifetime is not None), default=None)
    # An edit clears all votes, so the votes for the new input must also satisfy the graph's rule.
    graph_editable = get_rule(receipt.policy).editable if _is_at_least_as_strict(worker_policy, receipt.policy) else ()
    rule = rule.model_copy(update={"editable": tuple(name for name in rule.editable if name in graph_editable)})
    if expires is not None and (rule.escalate_after or 0) >= expires:
        rule = rule.model_copy(update={"escalate_after": None, "escalate_to": ()})
    all_votes = _get_all_votes(approval)
    approval.votes, approval.other_votes = valid_votes, [vote for vote in all_votes if vote not in valid_votes] or None
    approval.worker_policy = CallPolicy(roles=worker_policy.roles, expires=expires, rule=rule)
    approval.escalated = rule.escalate_after is not None and call.now >= opened_at + rule.escalate_after
    receipt.decision = receipt.expires_at = None
    delay = expires if approval.escalated else rule.escalate_after or expires
    return None if delay is None else opened_at + delay


def revert_edits(call: Call, worker_policy: CallPolicy) -> None:
    """Restore the requested input as a new revision with no votes, and allow only edits that the worker allows."""
    receipt, rule = call.receipt, get_rule(call.receipt.policy)
    assert receipt.approval_state is not None
    editable = tuple(name for name in rule.editable if name in get_rule(worker_policy).editable)
    receipt.policy = receipt.policy.model_copy(update={"rule": rule.model_copy(update={"editable": editable})})
    receipt.approval_state = ApprovalState(receipt.approval_state.schema, revision=receipt.approval_state.revision + 1)
    receipt.decision, receipt.expires_at, call.reverts_edits = None, None, True


def _get_all_votes(approval: ApprovalState | None) -> list[Decision]:
    return [*(approval.other_votes or ()), *approval.votes] if approval else []


def _get_opening_time(call: Call) -> float:
    """Return when the granted approval of `call` was first opened, or the current time if it has none."""
    expires_at, lifetime = call.receipt.expires_at, get_active_policy(call.receipt).expires
    return call.now if expires_at is None or lifetime is None else expires_at - lifetime


def _is_excluded(call: Call, rule: ApprovalRule, principal: Principal) -> bool:
    return rule.excludes_requester and any(map(principal.has_name, (call.requester, *call.repeated_by)))


def _is_same_person(first: Principal, second: Principal) -> bool:
    return any(map(first.has_name, second.list_names()))


def _find_valid_votes(call: Call, policy: CallPolicy) -> list[Decision]:
    """Return the votes that count under `policy`, one for each person."""
    receipt, rule = call.receipt, get_rule(policy)
    escalates_at = _get_opening_time(call) + (rule.escalate_after or 0) - _CLOCK_TOLERANCE_SECONDS

    def is_valid(vote: Decision) -> bool:
        allowed_roles = policy.roles + (rule.escalate_to if vote.at >= escalates_at else ())
        is_current = vote.input_digest == receipt.input_digest
        return is_current and vote.by.has_any_role(allowed_roles) and not _is_excluded(call, rule, vote.by)

    votes: list[Decision] = []
    for vote in filter(is_valid, _get_all_votes(receipt.approval_state)):
        votes = [earlier for earlier in votes if not _is_same_person(earlier.by, vote.by)] + [vote]
    return votes


def _is_at_least_as_strict(policy: CallPolicy, other: CallPolicy) -> bool:
    """Return whether all votes that satisfy `policy` also satisfy `other`."""
    rule, other_rule = get_rule(policy), get_rule(other)
    escalates_no_earlier = (rule.escalate_after or 0) >= (other_rule.escalate_after or 0)
    escalation_roles = other.roles + (other_rule.escalate_to if escalates_no_earlier else ())
    return (
        set(policy.roles) <= set(other.roles)
        and set(rule.escalate_to) <= set(escalation_roles)
        and rule.count >= other_rule.count
        and rule.excludes_requester >= other_rule.excludes_requester
    )
