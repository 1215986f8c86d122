"""The call state machine: every state transition of a call, with no I/O.

Each public function modifies a `Call` snapshot in place. The call service saves the change with a compare-and-set. If
another process has modified the call or ended its execution in the meantime, the service reloads the call and applies
the function again.

The rules that the transitions consult are in `approvals`, `attempts`, `kinds` and `resolutions`.
"""

import math
from collections.abc import Sequence
from typing import Literal, assert_never

from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.calls import approvals, attempts, key_conflicts, resolutions
from recibo_contracts.calls.kinds import KIND_TRAITS
from recibo_contracts.calls.models import (
    SETTLED_STATES,
    ApprovalState,
    Attempt,
    AttemptOutcome,
    Call,
    CallPolicy,
    Decision,
    KeyCycle,
    Principal,
    Receipt,
    WithdrawalState,
)
from recibo_contracts.calls.worker_reports import AttemptReport, ProgressReport, WorkerPolicy
from recibo_contracts.errors import Conflict, Failure, FailureCategory, Forbidden, escape_unstorable_text, sanitize_text
from recibo_contracts.events import describe_dropped_progress
from recibo_contracts.ids import get_execution_id

_INITIAL_LOOKUP_INTERVAL_SECONDS = 0.5
"""The delay when `Receipt.lookups` is 0. Each lookup doubles it."""
MAX_LOOKUP_INTERVAL_SECONDS = 3600.0
REPORT_GRACE_SECONDS = 2.0
"""A worker reports its own timeouts, so the ledger times out an attempt only this long after its deadline."""
_UNANSWERED_MESSAGE = "Nobody answered in time."

# Opening a call, and waits for business keys, children and signals


def initialize_call(call: Call, input_schema: str | None = None) -> None:
    """Open a new call. `input_schema` is the digest of the schema for an input that approvers may edit."""
    receipt = call.receipt
    if KIND_TRAITS[receipt.kind].runs_on_worker and receipt.policy.roles:
        receipt.approval_state = ApprovalState(input_schema, exempt=approvals.is_exempt(receipt.policy, call.input))
    detail = {"undoes": receipt.undoes} if receipt.undoes else None
    if receipt.parent_call_id:
        origin = {"tool_name": receipt.tool_name, "tool_call_id": receipt.tool_call_id}
        detail = {"parent_call_id": receipt.parent_call_id} | {name: value for name, value in origin.items() if value}
    call.record_event("call.opened", detail)
    _open_call(call)


def reopen_call(call: Call) -> None:
    """Reset the attempts and the approval of a failed or cancelled call, which is known to have applied nothing."""
    receipt = call.receipt
    if receipt.state not in ("failed", "cancelled") or receipt.withdrawal == "active":
        return
    if receipt.withdrawal and receipt.state == "cancelled":  # The node makes a replacement call.
        return
    for attempt in receipt.attempts:
        attempt.counts_toward_limit = False
    receipt.state, receipt.error, receipt.decision, receipt.expires_at = "pending", None, None, None
    receipt.reopened_at, receipt.conflicts_with, receipt.key_released_by = call.now, None, None
    receipt.awaited_duplicate = None
    if receipt.approval_state:
        receipt.approval_state.votes, receipt.approval_state.escalated = [], False
        receipt.approval_state.worker_policy = receipt.approval_state.other_votes = None
    if receipt.child:
        receipt.needs_child_retry = True
    call.record_event("call.reopened")
    _open_call(call)


def _open_call(call: Call) -> None:
    """Put a new or reopened call into the initial state of its kind."""
    receipt = call.receipt
    match receipt.kind:
        case "record":
            _complete_call(call, call.output)
        case "question":
            _open_question(call, "answer")
        case "timer":
            call.due_at = call.now + (receipt.policy.expires or 0)
        case "signal":
            receipt.wait_reason, call.due_at = "signal", call.now
        case "delegation" | "effect" | "child" if receipt.key or receipt.reused_call_id:
            receipt.wait_reason, call.due_at = "key", call.now
        case "child":
            receipt.wait_reason, call.due_at = "child", call.now
        case "delegation" | "effect":
            _admit_call(call)
        case _:
            assert_never(receipt.kind)


def _admit_call(call: Call) -> None:
    """Open the call's approval if it requires one, and otherwise queue the call."""
    if call.receipt.needs_approval:
        _open_question(call, "approval")
    else:
        _enqueue_call(call)


def _open_question(
    call: Call, wait_reason: Literal["answer", "approval"], detail: dict[str, object] | None = None
) -> None:
    policy = call.receipt.policy
    delay_seconds = approvals.get_rule(policy).escalate_after or policy.expires
    call.receipt.wait_reason = wait_reason
    call.due_at = None if delay_seconds is None else call.now + delay_seconds
    call.record_event("question.opened", detail)


def _enqueue_call(call: Call) -> None:
    call.receipt.wait_reason, call.due_at, call.is_queued, call.is_modified = None, None, True, True


def resolve_key_wait(
    call: Call,
    owner: Receipt,
    output: bytes | None,
    edited_input: bytes | None = None,
    provisional: bool = False,
    generation: int = 0,
    has_equal_input: bool = False,
) -> None:
    """Continue a call that waits for a business key: admit it, reuse the owner's result, fail it or keep waiting.

    Args:
        call: The waiting call.
        owner: The call that holds the key, which may be `call` itself, or the call whose result `call` reuses.
        output: The output of `owner`, if it has completed.
        edited_input: The input of `owner`, if an approver edited it.
        provisional: Whether `owner` can still be undone, so that its result must not be reused yet.
        generation: How often the key had been released, if `call` has acquired it.
        has_equal_input: Whether the two inputs are equal by value, even if their digests differ.
    """
    receipt = call.receipt
    if receipt.wait_reason != "key":
        return
    if receipt.withdrawal and (owner.id == receipt.id or not (receipt.reused_call_id or owner.may_have_side_effects)):
        _cancel_unless_restored(call)
    elif owner.id == receipt.id:
        receipt.key_generation, receipt.key_cycle = generation or None, None
        _admit_call(call)
    elif not (has_equal_input or owner.has_same_input(receipt) or receipt.reused_call_id):
        reject_conflicting_input(call, owner)
    elif owner.state == "completed" and (receipt.reused_call_id or not provisional):
        receipt.reused_call_id, receipt.key_generation, call.edited_input = (
            owner.id,
            owner.key_generation,
            edited_input,
        )
        receipt.approval_state = ApprovalState(revision=owner.revision) if owner.revision and edited_input else None
        _complete_call(call, output)
    elif call.due_at is not None:
        call.due_at, call.is_modified = None, True
        if owner.needs_approval and get_execution_id(owner.id) == get_execution_id(receipt.id):
            receipt.awaited_duplicate = True


def propagate_rejection(call: Call, duplicate: Receipt) -> bool:
    """Fail `call` if it waited for `duplicate`, whose approval was rejected or expired. Return whether it did."""
    receipt, error = call.receipt, duplicate.error
    if not (receipt.awaited_duplicate and error and error.category in ("rejected", "expired")) or receipt.withdrawal:
        return False
    if receipt.key and not (
        get_execution_id(duplicate.id) == get_execution_id(receipt.id) and duplicate.has_same_input(receipt)
    ):
        return False
    fail_call(call, error.category, error.message)
    return True


def set_key_cycle(call: Call, cycle: KeyCycle | None, alert_message: str | None) -> None:
    """Record that `call` is part of `cycle`, or with `None`, that it is not part of any.

    `alert_message` describes `cycle`. It is recorded as an event only if `call` was not already part of a cycle.
    """
    receipt = call.receipt
    if receipt.wait_reason != "key" or receipt.key_cycle == cycle:
        return
    if cycle and not receipt.key_cycle:
        call.record_event("call.alert", {"message": alert_message})
    receipt.key_cycle, call.is_modified = cycle, True


def reject_conflicting_input(call: Call, owner: Receipt) -> None:
    """Fail `call` because `owner` holds its business key with a different input."""
    call.receipt.conflicts_with = owner.id
    fail_call(call, "key_conflict", key_conflicts.describe_other_input(owner))


def resolve_reuse_wait(
    call: Call, reused: Receipt, output: bytes | None, edited_input: bytes | None, *, is_pending: bool, is_undone: bool
) -> None:
    """Continue a call without a business key from `reused`, the earlier call that `reused_call_id` names.

    The call waits while `is_pending` is true. It then reuses the result if `reused` has completed and is not undone,
    and otherwise becomes an independent request.
    """
    receipt = call.receipt
    if is_pending:
        if call.due_at is not None:
            call.due_at, call.is_modified = None, True
            receipt.awaited_duplicate = reused.needs_approval or None
    elif reused.state == "completed" and not is_undone:
        resolve_key_wait(call, reused, output, edited_input)
    elif propagate_rejection(call, reused):
        return
    elif receipt.withdrawal and not reused.reused_call_id:
        _cancel_unless_restored(call)
    else:
        # If `reused` ended while it waited for an even earlier call, this call now waits for that call.
        receipt.reused_call_id, receipt.wait_reason, call.is_modified = reused.reused_call_id, None, True
        _open_call(call)


def reject_consumed_key(call: Call, owner_id: str, is_undone: bool, undoable_ids: Sequence[str] = ()) -> None:
    """Fail `call` because the owner of its key was applied, but was undone or no longer has a stored result."""
    call.receipt.conflicts_with = owner_id
    if is_undone:
        fail_call(call, "key_conflict", key_conflicts.describe_undone_key(call.receipt.id, owner_id, undoable_ids))
    else:
        fail_call(call, "key_conflict", key_conflicts.describe_missing_result(owner_id))


def record_key_release(call: Call, principal: Principal, owner_id: str) -> None:
    """Record that `principal` released the business key of the undone call `owner_id`."""
    call.receipt.key_released_by = principal.name
    call.record_event("call.key_released", {"by": principal.name, "holder": owner_id})


def start_child(call: Call, execution_id: str) -> None:
    """Record that the child execution `execution_id` has started."""
    call.receipt.child, call.receipt.state, call.due_at = execution_id, "running", None
    call.record_event("call.started", {"child": execution_id})


def update_child_call(call: Call, output: bytes | None, error: Failure | None) -> None:
    """Settle `call` with its child execution's `output` or `error`. If both are `None`, the child is running."""
    call.receipt.needs_child_retry = None
    if error:
        prefix = f"Execution {call.receipt.child}: " if call.receipt.child else ""
        fail_call(call, error.category, prefix + error.message, error.applied_effects)
    elif output is not None:
        _complete_call(call, output)
    else:
        call.receipt.state, call.due_at, call.is_modified = "running", None, True


def resolve_signal_wait(call: Call, payload: bytes | None) -> None:
    """Complete `call` with the signal's `payload`. If that is `None`, keep waiting until the call expires."""
    receipt = call.receipt
    if receipt.wait_reason != "signal":
        return
    if receipt.expires_at is None and receipt.policy.expires is not None:
        receipt.expires_at = call.now + receipt.policy.expires
    if payload is not None:
        _complete_call(call, payload)
    elif receipt.expires_at is not None and call.now >= receipt.expires_at:
        fail_call(call, "expired", "The signal did not come in time.")
    else:
        call.due_at, call.is_modified = receipt.expires_at, True


# Answers, votes and operators' resolutions


def record_answer(call: Call, principal: Principal, output: bytes) -> None:
    """Complete a question with the answer `output`.

    Raises:
        Forbidden: `principal` lacks a required role.
        Conflict: The question is not open.
    """
    _check_question_open(call, principal)
    call.receipt.decision = Decision(principal, call.now)
    call.record_event("question.answered", _describe_respondent(principal))
    _complete_call(call, output)


def record_vote(
    call: Call,
    principal: Principal,
    approved: bool,
    comment: str | None,
    revision: int = 0,
    edit: approvals.InputEdit | None = None,
) -> None:
    """Record a vote on the input at `revision`. An `edit` discards all earlier votes, and approves the new input.

    Raises:
        Forbidden: `principal` may not vote, or may not edit one of the fields.
        Conflict: The approval is not open, `revision` is stale, or `principal` has already voted.
    """
    receipt, rule = call.receipt, approvals.get_rule(approvals.get_active_policy(call.receipt))
    _check_question_open(call, principal)
    approval, comment = receipt.approval_state, comment and sanitize_text(comment)
    assert approval is not None
    vote = Decision(principal, call.now, approved, comment, receipt.input_digest, escalated=approval.escalated)
    detail = _describe_respondent(principal) | {"approved": approved, "comment": comment}
    if approved:
        approvals.check_vote(call, principal, revision, edit)
        if edit:
            approval.votes, approval.revision, call.edited_input = [], approval.revision + 1, edit.input
            approval.edited, approval.other_votes = sorted({*approval.edited, *edit.fields}), None
            approval.exempt = False  # The threshold was compared with the previous input.
        approval.votes.append(vote)
        vote_detail = {"votes": len(approval.votes), "needed": rule.count, "edited": edit.fields if edit else ()}
        if len(approval.votes) < rule.count:
            return call.record_event("question.voted", detail | vote_detail)
        detail |= vote_detail
    receipt.decision, receipt.expires_at = vote, approvals.get_expiry_time(receipt, call.due_at)
    call.record_event("question.answered", detail)
    if approved:
        return _enqueue_call(call)
    return fail_call(call, "rejected", f"Rejected by {principal.name}" + (f": {comment}" if comment else "."))


def _describe_respondent(principal: Principal) -> dict[str, object]:
    detail: dict[str, object] = {"by": principal.name, "via": principal.via}
    if principal.display_name:
        detail["display_name"] = principal.display_name
    return detail


def _escalate_approval(call: Call) -> bool:
    """Allow the escalation roles to vote if escalation is due and the approval has not expired.

    Returns:
        Whether the approval was escalated by this invocation.
    """
    receipt, expiry = call.receipt, approvals.get_expiry_time(call.receipt, call.due_at)
    if receipt.approval_state is None or call.due_at is None or expiry is None or not call.due_at <= call.now < expiry:
        return False
    receipt.approval_state.escalated, call.due_at = True, expiry
    call.record_event("question.escalated", {"roles": approvals.get_allowed_roles(receipt)})
    return True


def get_answer_roles(call: Call) -> tuple[str, ...]:
    """Return the roles that may answer now. An approval whose escalation is due is escalated first."""
    if call.receipt.wait_reason == "approval":
        _escalate_approval(call)
    return approvals.get_allowed_roles(call.receipt)


def check_answer_role(call: Call, principal: Principal) -> None:
    """Raise `Forbidden` unless `principal` has a role that may answer `call`."""
    roles = get_answer_roles(call)
    if (roles or call.receipt.wait_reason in ("answer", "approval")) and not principal.has_any_role(roles):
        raise Forbidden(f"Answering needs the role {' or '.join(roles)}, which {principal.name} lacks.")


def _check_question_open(call: Call, principal: Principal) -> None:
    """Raise `Forbidden` if `principal` may not answer `call`, or `Conflict` if it accepts no answer."""
    check_answer_role(call, principal)
    receipt = call.receipt
    if receipt.decision:
        verdict = {True: ", who approved it", False: ", who rejected it", None: ""}[receipt.decision.approved]
        raise Conflict(f"Question {receipt.id} was already answered by {receipt.decision.by.name}{verdict}.")
    is_open = receipt.wait_reason in ("answer", "approval")
    if (is_open and call.due_at is not None and call.now >= call.due_at) or (
        receipt.error and receipt.error.category == "expired"
    ):
        raise Conflict(f"Question {receipt.id} has expired.")
    if call.has_execution_ended:
        raise Conflict(f"Question {receipt.id} is closed: its execution has ended.")
    if receipt.withdrawal and not is_open:
        raise Conflict(f"Question {receipt.id} is closed: its node stopped waiting for it.")
    if not is_open:
        raise Conflict(f"Call {receipt.id} is not an open question.")


def resolve_in_doubt_call(
    call: Call, principal: Principal, output: bytes | None, attempt_count: int | None = None
) -> None:
    """Record an operator's resolution of an effect that is in doubt, or of an undo that failed.

    Args:
        call: The call to resolve.
        principal: The operator.
        output: The effect's output if it was applied, or `None` if it was not.
        attempt_count: The call's attempt count when the operator checked the external system.

    Raises:
        Conflict: The call cannot be resolved in its state, or the resolution may be stale.
    """
    receipt = call.receipt
    if receipt.undoes and receipt.state == "failed" and receipt.alert and output is None:
        resolutions.check_attempts(receipt, attempt_count, is_applied=False)
        receipt.alert = None
        call.record_event("call.resolved", {"by": principal.name, "outcome": "not_applied"})
        return reopen_call(call)
    if receipt.state != "in_doubt":
        raise Conflict(f"Call {receipt.id} is {receipt.state}. Only a call that is in_doubt can be resolved.")
    resolutions.check_attempts(receipt, attempt_count, is_applied=output is not None)
    _abandon_active_attempt(call)
    call.record_event(
        "call.resolved", {"by": principal.name, "outcome": "not_applied" if output is None else "applied"}
    )
    if output is None:
        return _clear_unknown_attempts(call, principal.name)
    receipt.resolved_by = principal.name
    return _complete_call(call, output)


def acknowledge_alert(call: Call, principal: Principal) -> None:
    """Clear the call's alert. The `call.alert` event stays in the timeline."""
    if call.receipt.alert:
        call.receipt.alert = None
        if call.receipt.state == "failed":  # The operator performed the failed undo manually.
            call.receipt.resolved_by = principal.name
        call.record_event("call.resolved", {"by": principal.name, "outcome": "applied"})


def clear_restore_attempt(call: Call, restored_at: float) -> None:
    """Record an operator's statement that the database restore at `restored_at` lost no attempt of `call`."""
    receipt = call.receipt
    attempt = attempts.find_attempt(receipt, attempts.format_restore_token(restored_at))
    if attempt is None or attempt.cleared_by:
        return
    attempt.cleared_by, call.is_modified = "an operator", True
    if receipt.state == "in_doubt" and not receipt.unknown_attempts:
        _abandon_active_attempt(call)
        _clear_unknown_attempts(call, "an operator")


# Claims, attempt reports and retries


def grant_claim(
    call: Call, token: str, worker_id: str, worker_policy: WorkerPolicy, lease_seconds: float
) -> Attempt | None:
    """Start the next attempt of `call` and return it, or return `None` if the claim is rejected.

    Claims are idempotent: a repeated `token` returns the same attempt for as long as that attempt is active.
    """
    receipt = call.receipt
    cancel_if_execution_ended(call)
    if existing_attempt := attempts.find_attempt(receipt, token):
        return existing_attempt if existing_attempt is receipt.active_attempt else None
    if not call.is_queued:
        return None
    if KIND_TRAITS[receipt.kind].can_be_in_doubt:
        receipt.has_lookup = worker_policy.has_lookup
        receipt.policy = attempts.merge_policies(receipt.policy, worker_policy.policy)
        _add_restore_attempt(call)
    deadline, is_lookup = call.now + receipt.policy.timeout, False
    claim_error = attempts.find_claim_error(call, worker_policy)
    is_approved = approvals.is_satisfied(call, worker_policy.policy)
    if unknown_attempts := receipt.unknown_attempts:
        if is_approved and not claim_error and attempts.can_repeat_safely(call):
            deadline = min(deadline, unknown_attempts[0].started + receipt.policy.idempotent_for)
        elif receipt.has_lookup:
            is_lookup = True
        else:
            _mark_in_doubt(call)
            return None
    elif claim_error:
        fail_call(call, *claim_error)
        return None
    elif not is_approved:
        _request_missing_votes(call, worker_policy.policy)
        return None
    if receipt.decision:
        receipt.decision.used = True
    attempt = Attempt(token, worker_id, call.now, deadline, lookup=is_lookup, counts_toward_limit=not is_lookup)
    attempt.is_transactional = worker_policy.is_transactional or None
    attempts.append_attempt(receipt, attempt)
    if receipt.state != "in_doubt":
        receipt.state = "running"
    call.is_queued, call.due_at = False, min(call.now + lease_seconds, deadline + REPORT_GRACE_SECONDS)
    call.record_event("call.started", {"attempt": receipt.attempt_count, "lookup": is_lookup})
    return attempt


def grant_direct_attempt(
    call: Call, token: str, worker_id: str, worker_policy: WorkerPolicy, lease_seconds: float
) -> Attempt:
    """Start the first attempt of a new, queued call. `allows_direct_dispatch` must hold for both policies."""
    attempt = grant_claim(call, token, worker_id, worker_policy, lease_seconds)
    assert attempt is not None
    attempt.is_direct = True
    return attempt


def _request_missing_votes(call: Call, worker_policy: CallPolicy) -> None:
    """Open the approval again, because the worker's contract requires more than the stored votes."""
    receipt = call.receipt
    if field := approvals.find_forbidden_edit(receipt, worker_policy):
        approvals.revert_edits(call, worker_policy)
        call.is_queued = False
        return _open_question(
            call, "approval", {"message": f"The worker's contract doesn't allow the edit of '{field}'."}
        )
    call.is_queued, call.due_at = False, approvals.adopt_worker_policy(call, worker_policy)
    if call.due_at is not None and call.now >= call.due_at:
        return fail_call(call, "expired", "The approval expired before it had the votes that the worker requires.")
    receipt.wait_reason = "approval"
    assert receipt.approval_state is not None
    counts = {"votes": len(receipt.approval_state.votes), "needed": approvals.get_rule(worker_policy).count}
    return call.record_event("question.opened", {"message": "The worker's contract requires more votes.", **counts})


def _add_restore_attempt(call: Call) -> bool:
    """Add one `unknown` attempt for whatever a database restore lost. Return whether an attempt was added."""
    receipt, restore = call.receipt, call.restore
    if restore is None or not KIND_TRAITS[receipt.kind].can_be_in_doubt:
        return False
    token = attempts.format_restore_token(restore.restored_at)
    if attempts.find_attempt(receipt, token):
        return False
    in_backup = restore.call_opened_at < restore.first_restored_at
    if not in_backup and not receipt.key:
        # The lost call had another id and idempotency key, so the external system cannot deduplicate this call.
        receipt.policy = receipt.policy.model_copy(update={"idempotent_for": 0, "settles_within": None})
    started = restore.call_opened_at if in_backup else restore.execution_created_at
    attempt = Attempt(
        token,
        "restore",
        started,
        restore.restored_at + receipt.policy.timeout,
        ended=restore.restored_at,
        counts_toward_limit=False,
    )
    attempt.outcome, attempt.category = "unknown", "restored"
    attempt.message = (
        "The database was restored from a backup, and the effect may have been applied after that was taken. "
        "Search the target by the input, because the idempotency key may differ."
    )
    receipt.attempts.append(attempt)
    return True


def record_progress(call: Call, report: ProgressReport) -> None:
    """Record a progress report once, even if its attempt has ended.

    A gap in the sequence numbers is recorded as an event with the number of dropped reports.
    """
    receipt, attempt = call.receipt, attempts.find_attempt(call.receipt, report.token)
    if attempt is None or (dropped_count := report.number - (attempt.last_progress_number or 0) - 1) < 0:
        return
    attempt.last_progress_number = report.number
    if attempt is receipt.active_attempt:
        receipt.remote_task = report.remote_task or receipt.remote_task
    if dropped_count:
        call.record_event(
            "call.progress", {"message": describe_dropped_progress(dropped_count), "dropped": dropped_count}
        )
    call.record_event("call.progress", {"message": sanitize_text(report.message)})


def record_attempt_report(call: Call, report: AttemptReport, output: bytes | None) -> bool:
    """Record the outcome of an attempt. Return `False` if `call` has no attempt with the report's token."""
    receipt = call.receipt
    attempt = attempts.find_attempt(receipt, report.token)
    if attempt is None:
        return False
    if attempts.may_have_lost_nested_calls(call, attempt):
        if attempt.outcome is None:  # The next attempt requests the effects again, so the ledger records them.
            _end_attempt(call, attempt, "deferred", "restored", "The database was restored during the attempt.")
    elif report.outcome == "succeeded":
        _record_success(call, attempt, output)
    elif attempt.outcome is None:
        attempt.final = report.final and not attempt.lookup
        if receipt.remote_task and report.category == "invalid_output":
            # Resuming the same remote task would return the same invalid output.
            receipt.remote_task = receipt.remote_task.create_successor()
        outcome = attempts.normalize_outcome(receipt, attempt, report.outcome)
        category = report.category or "handler_error"
        if report.traceback:
            for earlier_attempt in receipt.attempts:
                earlier_attempt.traceback = None
            attempt.traceback = escape_unstorable_text(report.traceback)
        _end_attempt(call, attempt, outcome, category, sanitize_text(report.message), report.retry_after)
    elif attempt.is_unreported and not attempt.cleared_by and receipt.state not in SETTLED_STATES:
        attempt.is_unreported, call.is_modified = None, True
        if report.never_started and not attempt.lookup:
            _record_late_non_start(call, attempt, report)
    return True


def _record_late_non_start(call: Call, attempt: Attempt, report: AttemptReport) -> None:
    """Replace the outcome that the ledger assumed for `attempt`, whose handler is now known not to have started."""
    receipt = call.receipt
    attempt.outcome, attempt.final = attempts.normalize_outcome(receipt, attempt, report.outcome), report.final
    attempt.category, attempt.message = report.category or "handler_error", sanitize_text(report.message)
    if attempt.outcome == "deferred":
        attempt.counts_toward_limit = False
    call.record_event("call.attempt_ended", {"outcome": attempt.outcome, "lookup": False, "message": attempt.message})
    active_attempt = receipt.active_attempt
    is_retry_running = active_attempt is not None and not active_attempt.lookup
    if not (receipt.unknown_attempts or is_retry_running or receipt.wait_reason):
        _abandon_active_attempt(call)
        receipt.lookups = 0
        _retry_or_settle(call, 0)


def _record_success(call: Call, attempt: Attempt, output: bytes | None) -> None:
    """Record a success, which may arrive after the attempt timed out or was declared not applied."""
    receipt = call.receipt
    if attempt.outcome not in (None, "unknown", "failed", "abandoned"):
        return
    if receipt.has_nested_calls and attempt.outcome is not None:
        return  # A later attempt may have requested effects that this output does not account for.
    cleared_by = attempts.find_cleared_by(receipt, attempt)
    attempt.outcome, attempt.ended, attempt.is_unreported, call.is_modified = "succeeded", call.now, None, True
    if cleared_by:
        receipt.alert = f"The effect was applied, although {cleared_by} had declared it not applied. Check the target."
        call.record_event("call.alert", {"message": receipt.alert})
    # An effect that was applied must not stay recorded as failed, because that would free its business key.
    if receipt.state not in SETTLED_STATES or (
        KIND_TRAITS[receipt.kind].can_be_in_doubt and receipt.state != "completed"
    ):
        receipt.error = None
        _complete_call(call, output)


def _end_attempt(
    call: Call,
    attempt: Attempt,
    outcome: AttemptOutcome,
    category: FailureCategory,
    message: str,
    delay_seconds: float = 0,
) -> None:
    """End an attempt that produced no output. `delay_seconds` applies only if the attempt was deferred."""
    attempt.outcome, attempt.ended = outcome, call.now
    if outcome != "not_found":
        attempt.category, attempt.message = category, message
    if outcome == "deferred":
        attempt.counts_toward_limit = False
    call.record_event("call.attempt_ended", {"outcome": outcome, "lookup": attempt.lookup, "message": attempt.message})
    receipt = call.receipt
    if attempt.lookup:
        receipt.lookups += 1
    if outcome == "not_found" and attempts.is_conclusive_lookup(receipt, attempt):
        _clear_unknown_attempts(call, "a lookup")
    else:
        _retry_or_settle(call, delay_seconds if outcome == "deferred" else attempts.compute_retry_delay(receipt))


def _clear_unknown_attempts(call: Call, cleared_by: str) -> None:
    for attempt in call.receipt.unknown_attempts:
        attempt.cleared_by = cleared_by
    call.receipt.lookups = 0
    _retry_or_settle(call, 0)


def _retry_or_settle(call: Call, delay_seconds: float) -> None:
    """Choose the transition after an attempt without output: retry, look up, mark in doubt, cancel or fail."""
    receipt = call.receipt
    if receipt.unknown_attempts:
        if attempts.can_repeat_safely(call):
            _schedule_attempt(call, delay_seconds)
        elif receipt.has_lookup and not receipt.lookups:
            _schedule_attempt(call, 0)
        elif attempts.awaits_conclusive_lookup(call):
            _schedule_attempt(call, _compute_lookup_delay(receipt, attempts.MAX_BACKOFF_SECONDS))
        else:
            _mark_in_doubt(call)
    elif call.is_abandoned:
        _cancel_call(call)
    elif receipt.needs_approval and not receipt.decision:
        # The approval expired, and only the unknown attempt from a restore kept the call open.
        fail_call(call, "expired", _UNANSWERED_MESSAGE)
    elif receipt.remaining_attempt_count > 0:
        _schedule_attempt(call, delay_seconds)
    else:
        last_attempt = next(attempt for attempt in reversed(receipt.attempts) if attempt.counts_toward_limit)
        if last_attempt.cleared_by:
            message = f"Not applied, according to {last_attempt.cleared_by}, after: {last_attempt.message}"
            fail_call(call, "not_applied", message)
        else:
            fail_call(call, last_attempt.category or "handler_error", last_attempt.message or "")


def _schedule_attempt(call: Call, delay_seconds: float) -> None:
    call.receipt.state = "pending"
    if delay_seconds:
        call.is_queued, call.due_at = False, call.now + delay_seconds
    else:
        _enqueue_call(call)


def _compute_lookup_delay(receipt: Receipt, max_seconds: float) -> float:
    return compute_backoff_delay(
        receipt.lookups, initial_seconds=_INITIAL_LOOKUP_INTERVAL_SECONDS, max_seconds=max_seconds
    )


def _mark_in_doubt(call: Call) -> None:
    """Set the state to `in_doubt`. If the effect has a lookup, schedule the next one with exponential backoff."""
    receipt = call.receipt
    if receipt.state != "in_doubt":
        receipt.state = "in_doubt"
        call.record_event("call.in_doubt", {"message": receipt.unknown_attempts[-1].message})
    receipt.wait_reason, call.is_queued, call.due_at, call.is_modified = None, False, None, True
    if receipt.has_lookup:
        call.due_at = call.now + _compute_lookup_delay(receipt, MAX_LOOKUP_INTERVAL_SECONDS)
        settlement_time = attempts.get_settlement_time(receipt)
        if settlement_time is not None and settlement_time > call.now:
            call.due_at = min(call.due_at, settlement_time)


# Delegations with nested calls


def record_nested_call(call: Call) -> None:
    """Record that the active attempt of the delegation `call` opens a nested call."""
    call.receipt.has_nested_calls, call.is_modified = True, True


def suspend_attempt(call: Call, awaited_calls: Sequence[Receipt]) -> None:
    """End the active attempt without counting it, until one of the unsettled `awaited_calls` settles.

    If `awaited_calls` is empty, the delegation waits for a retry of its execution.
    """
    receipt, attempt = call.receipt, call.receipt.active_attempt
    if attempt is None:
        return
    names = ", ".join(dict.fromkeys(f"'{awaited.name}'" for awaited in awaited_calls))
    attempt.outcome, attempt.ended, attempt.counts_toward_limit = "deferred", call.now, False
    attempt.category = "suspended"
    attempt.message = sanitize_text(f"Suspended while it waits for {names or 'a retry of the execution'}.")
    detail = {"outcome": "deferred", "category": "suspended", "lookup": False, "message": attempt.message}
    call.record_event("call.attempt_ended", detail)
    receipt.state, receipt.wait_reason, call.due_at = "pending", "nested", None
    receipt.awaited_call_ids = tuple(awaited.id for awaited in awaited_calls)
    if call.is_abandoned:
        _cancel_call(call)


def resume_delegation(call: Call, settled_call_id: str | None = None) -> None:
    """Continue a delegation after its nested call `settled_call_id` settled or, for `None`, after a retry."""
    receipt = call.receipt
    cancel_if_execution_ended(call)
    if receipt.pending_error:
        call.due_at, call.is_modified = call.now, True
    elif receipt.awaited_call_ids is not None and settled_call_id in (receipt.awaited_call_ids or (None,)):
        receipt.awaited_call_ids = None
        _enqueue_call(call)


def finish_failure(call: Call, applied_effects: Sequence[tuple[str, str]]) -> None:
    """Record the pending failure or cancellation of a delegation whose nested calls have all settled."""
    if (error := call.receipt.pending_error) is None:
        return
    if applied_effects:
        names = ", ".join(dict.fromkeys(name for name, _ in applied_effects))
        message = sanitize_text(f"It had already applied: {names}. {error.message}")
        error = error.model_copy(update={"message": message, "applied_effects": tuple(applied_effects)})
    if call.receipt.withdrawal and error.category == "cancelled":
        _record_cancellation(call, error)
    else:
        _record_failure(call, error)


def withdraw_nested_call(call: Call) -> None:
    """Withdraw an open nested call, because its delegation has ended."""
    if call.receipt.state not in SETTLED_STATES and not call.receipt.withdrawal:
        withdraw_call(call, "active")


def reopen_nested_call(call: Call) -> None:
    """Reinstate a nested call that its delegation requests again, after a retry of the execution."""
    call.receipt.withdrawal, call.is_modified = None, True
    reopen_call(call)


def clear_due_time(call: Call) -> None:
    """Record that the ledger has propagated the state of `call` to its delegation or to its nested calls."""
    call.due_at, call.is_modified = None, True


# Timeouts and cancellation


def process_due_call(call: Call, worker_lease_expiry: float | None, in_grace_period: bool) -> None:
    """Apply the time-based transition of `call` if `call.due_at` has passed.

    Args:
        call: The call to check.
        worker_lease_expiry: When the lease of the active attempt's worker expires, in Unix seconds.
        in_grace_period: Whether this ledger recently lost its connection to PostgreSQL or NATS. It may have missed
            heartbeats and reports, so an active attempt is rechecked in 1 s instead of failed.
    """
    receipt = call.receipt
    cancel_if_execution_ended(call)
    if call.due_at is None or call.now < call.due_at or receipt.state in SETTLED_STATES:
        return
    if receipt.wait_reason in ("key", "signal", "child", "nested"):
        return
    if receipt.wait_reason and _escalate_approval(call):
        return
    if receipt.wait_reason and _add_restore_attempt(call):
        _mark_in_doubt(call)
    elif receipt.wait_reason:
        fail_call(call, "expired", _UNANSWERED_MESSAGE)
    else:
        match receipt.kind:
            case "timer":
                _complete_call(call, b"null")
            case "delegation" | "effect" | "question" | "signal" | "record" | "child":
                _process_due_attempt(call, worker_lease_expiry, in_grace_period)
            case _:
                assert_never(receipt.kind)


def _process_due_attempt(call: Call, worker_lease_expiry: float | None, in_grace_period: bool) -> None:
    """Queue the call's next attempt, or check the deadline and the worker's lease of its active attempt."""
    receipt, attempt = call.receipt, call.receipt.active_attempt
    if attempt is None:
        _enqueue_call(call)
    elif in_grace_period:
        call.due_at, call.is_modified = call.now + 1, True
    elif call.now >= attempt.deadline + REPORT_GRACE_SECONDS:
        message = f"No result within {attempt.deadline - attempt.started:.3g} s."
        attempt.is_unreported = True
        _end_attempt(call, attempt, attempts.normalize_outcome(receipt, attempt, "failed"), "timeout", message)
    elif worker_lease_expiry is not None and worker_lease_expiry > call.now:
        call.due_at, call.is_modified = min(worker_lease_expiry, attempt.deadline + REPORT_GRACE_SECONDS), True
    else:
        message = "The worker stopped answering during the attempt."
        attempt.is_unreported = True
        _end_attempt(call, attempt, attempts.normalize_outcome(receipt, attempt, "failed"), "worker_lost", message)


def cancel_if_execution_ended(call: Call) -> None:
    """Cancel a call whose execution has ended, unless it has a child or is an effect that may have been applied."""
    receipt = call.receipt
    if not call.has_execution_ended or receipt.state in SETTLED_STATES:
        return
    if receipt.withdrawal and receipt.pending_error:  # A retry doesn't reopen it, so it must list its applied effects.
        return
    if receipt.child or (
        KIND_TRAITS[receipt.kind].can_be_in_doubt and (receipt.active_attempt or receipt.unknown_attempts)
    ):
        return
    _cancel_unless_restored(call)


def withdraw_call(call: Call, withdrawal: WithdrawalState) -> None:
    """Record that the node cancelled its `await`, and cancel the call unless it has started or may be applied."""
    receipt = call.receipt
    receipt.withdrawal, call.is_modified = withdrawal, True
    if receipt.kind == "signal" and receipt.state == "completed":
        # The call service delivers the consumed signal to the next wait.
        _cancel_call(call)
    elif receipt.wait_reason == "key":
        # The awaited call may have been applied, so `resolve_key_wait` or `resolve_reuse_wait` decides the outcome.
        call.due_at = call.now
    elif receipt.state not in SETTLED_STATES and receipt.nested_rules and receipt.nested_rules.lists_effects:
        _cancel_call(call)  # The node's later effects wait for this delegation, so its attempt is not left to finish.
    elif not (receipt.state in SETTLED_STATES or receipt.child or receipt.active_attempt or receipt.unknown_attempts):
        _cancel_unless_restored(call)


def _cancel_unless_restored(call: Call) -> None:
    """Cancel the call, or mark it in doubt if a database restore may have lost one of its attempts."""
    if _add_restore_attempt(call):
        _mark_in_doubt(call)
    else:
        _cancel_call(call)


# Settling a call


def _abandon_active_attempt(call: Call) -> None:
    """End the active attempt, whose result is no longer awaited, so that a repeat of its claim is rejected."""
    if attempt := call.receipt.active_attempt:
        attempt.outcome, attempt.ended = "abandoned", call.now


def _complete_call(call: Call, output: bytes | None) -> None:
    call.output = output
    _settle_call(call, "completed")
    call.record_event("call.completed")


def fail_call(
    call: Call, category: FailureCategory, message: str, applied_effects: tuple[tuple[str, str], ...] = ()
) -> None:
    """Fail a call that has applied nothing itself. A delegation first waits for its nested calls to settle."""
    receipt = call.receipt
    error = Failure(
        category=category,
        message=sanitize_text(message),
        attempts=receipt.attempt_count,
        applied_effects=applied_effects,
    )
    if receipt.has_nested_calls:
        _wait_for_nested_calls(call, error)
    else:
        _record_failure(call, error)


def _wait_for_nested_calls(call: Call, error: Failure) -> None:
    """Postpone the failure or the cancellation of a delegation until `finish_failure`."""
    _abandon_active_attempt(call)
    receipt = call.receipt
    receipt.state, receipt.wait_reason, receipt.pending_error = "pending", "nested", error
    receipt.awaited_call_ids, call.is_queued, call.due_at, call.is_modified = None, False, call.now, True


def _record_failure(call: Call, error: Failure) -> None:
    """Settle `call` as failed. If it is an undo, also raise an alert for operators."""
    call.receipt.error = error
    _settle_call(call, "failed")
    call.record_event("call.failed", {"category": error.category, "message": error.message})
    if call.receipt.undoes:
        call.receipt.alert = f"It failed, so call {call.receipt.undoes} is not undone: {call.receipt.error.message}"
        call.record_event("call.alert", {"message": call.receipt.alert})


def _cancel_call(call: Call) -> None:
    withdrawal_message = "Its delegation ended." if call.receipt.parent_call_id else "Its node stopped waiting for it."
    message = withdrawal_message if call.receipt.withdrawal else "Its execution ended."
    error = Failure(category="cancelled", message=message, attempts=call.receipt.attempt_count)
    if call.receipt.has_nested_calls and (call.receipt.withdrawal or not call.has_execution_ended):
        _wait_for_nested_calls(call, error)  # Its node must not apply a fallback before it knows the applied effects.
    else:
        _record_cancellation(call, error)


def _record_cancellation(call: Call, error: Failure) -> None:
    call.receipt.error = error
    _settle_call(call, "cancelled")
    call.record_event("call.cancelled")


def _settle_call(call: Call, state: Literal["completed", "failed", "cancelled"]) -> None:
    _abandon_active_attempt(call)
    call.receipt.state, call.receipt.wait_reason, call.is_queued, call.due_at = state, None, False, None
    call.receipt.key_cycle = call.receipt.awaited_call_ids = call.receipt.pending_error = None
    if call.receipt.parent_call_id or call.receipt.has_nested_calls:
        # The call stays due until the ledger has propagated its end. `now` may be an estimate that is slightly ahead.
        call.due_at = math.floor(call.now) - 1.0
