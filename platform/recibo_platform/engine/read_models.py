"""Reads executions, calls, questions and events as the API's response models."""

import functools
import json
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, cast

from pydantic import ValidationError
from pydantic_core import from_json

from recibo_contracts import http, limits
from recibo_contracts.calls import approvals
from recibo_contracts.calls.models import SETTLED_STATES, Decision, Receipt
from recibo_contracts.calls.resolutions import format_not_applied_command
from recibo_contracts.errors import Failure, NotFound
from recibo_contracts.events import Event
from recibo_contracts.graph_compatibility import get_triggered_node
from recibo_contracts.ids import get_execution_id
from recibo_contracts.tenants import split_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.access_scope import UNRESTRICTED, AccessScope
from recibo_platform.database.execution_filters import (
    build_executions_query,
    build_selection_filters,
    restrict_to_scope,
    split_by_index,
)
from recibo_platform.database.query import Session
from recibo_platform.engine.calls.key_cycles import describe_cycle
from recibo_platform.engine.calls.receipts import (
    UnparsableReceipt,
    build_quarantine_attention,
    parse_or_quarantine,
    parse_receipt,
)
from recibo_platform.engine.waits import iterate_waiting_execution_ids
from recibo_platform.observability.tracing import TraceContext

MAX_PAGE_BYTES = 8 * limits.MIB


class ReadModels:
    def __init__(self, database: Session, trace_url: str | None) -> None:
        self._database = database
        self._trace_url = trace_url

    async def get_executions(self, ids: Collection[str], with_output: bool = True) -> dict[str, http.Execution]:
        rows = await build_executions_query(("ids",))(
            self._database, ids=list(ids), with_output=with_output, limit=len(ids)
        )
        return {row.id: self._build_execution(row) for row in rows}

    async def list_executions(
        self,
        selection: http.Selection,
        cursor: str | None,
        limit: int,
        scope: AccessScope,
        extra_filters: tuple[str, ...] = (),
    ) -> http.Page[http.Execution]:
        """Return a page of executions, newest first. `extra_filters` names keys of `ExecutionFilters` with no value."""
        filters = build_selection_filters(selection)
        filters |= cast(queries.views.ExecutionFilters, dict.fromkeys(extra_filters, True))
        if selection.waiting_for is None:
            return self._build_page(await self._fetch_execution_rows(filters, cursor, limit + 1, scope), limit)
        rows: list[queries.views.ExecutionRow] = []
        async for ids in iterate_waiting_execution_ids(self._database, selection.waiting_for, cursor, limit + 1):
            selected_ids = list(set(ids).intersection(selection.ids or ids))
            rows += await self._fetch_execution_rows(filters | {"ids": selected_ids}, None, limit + 1, scope)
            if len(rows) > limit:
                break
        return self._build_page(rows, limit)

    async def list_latest_turns(
        self, selection: http.Selection, cursor: str | None, limit: int, scope: AccessScope
    ) -> http.Page[http.Execution]:
        """Return the latest execution in `scope` of each conversation that a caller named, newest first."""
        filters = build_selection_filters(selection) | {"latest_turn": scope.to_json()}
        return self._build_page(await self._fetch_execution_rows(filters, cursor, limit + 1, scope), limit)

    async def _fetch_execution_rows(
        self, filters: queries.views.ExecutionFilters, cursor: str | None, limit: int, scope: AccessScope
    ) -> list[queries.views.ExecutionRow]:
        """Return up to `limit` rows from each index that `scope` needs, merged and newest first."""
        if cursor:
            filters = filters | {"cursor": cursor}
        rows_by_id = {
            row.id: row
            for part in split_by_index(restrict_to_scope(filters, scope), scope)
            for row in await build_executions_query(tuple(part))(self._database, with_output=False, limit=limit, **part)
        }
        return [rows_by_id[id] for id in sorted(rows_by_id, reverse=True)]

    def _build_page(self, rows: list[queries.views.ExecutionRow], limit: int) -> http.Page[http.Execution]:
        items = [self._build_execution(row) for row in rows[:limit]]
        return http.Page(items=items, next=items[-1].execution_id if len(rows) > limit else None)

    async def count_needing_attention(self) -> int:
        """Count the executions that the status `needs_attention` lists, without scanning the completed ones."""
        unfinished_source = build_executions_query(("unfinished", "needs_attention")).source.rstrip(";")
        template = queries.views.count_executions_needing_attention
        query = template.with_source(template.source.replace("{unfinished}", unfinished_source))
        (row,) = await query(self._database, with_output=False, limit=2**31 - 1)
        return row.execution_count

    def _build_execution(self, row: queries.views.ExecutionRow) -> http.Execution:
        trace = TraceContext(row.traceparent)
        return http.Execution(
            execution_id=row.id,
            conversation_id=split_conversation_id(row.conversation_id)[1],
            flow=row.flow,
            version=row.version,
            moves_to=row.moves_to,
            status=row.status,
            output=_parse_json(row.output),
            error=_parse_failure(row.error),
            attention=_build_attention(row),
            undo=row.undo,
            labels=from_json(row.labels),
            priority=row.priority,
            streamed=row.streamed,
            parent_id=row.parent and get_execution_id(row.parent),
            ancestor_flows=tuple(row.ancestor_flows or ()),
            forked_from=row.forked_from,
            superseded=row.superseded,
            start_at=row.start_at and row.start_at.astimezone(UTC),
            deadline=row.deadline and row.deadline.astimezone(UTC),
            trace_id=trace.trace_id,
            trace_url=format_trace_url(self._trace_url, trace),
            tenant=row.tenant,
            requested_by=row.requested_by,
            requester_display_name=row.requester_display_name,
            requested_via=row.requested_via,
            created_at=row.created_at.astimezone(UTC),
            ended_at=row.ended_at and row.ended_at.astimezone(UTC),
        )

    async def get_call(self, call_id: str) -> http.CallRecord:
        rows = await self._fetch_call_rows(call_id, None, 0, 1)
        if not rows:
            raise NotFound(f"There is no call {call_id}.")
        return _build_call_record(rows[0], parse_receipt(rows[0].receipt, call_id))

    async def list_calls(self, execution_id: str, after: int, limit: int) -> http.Page[http.CallRecord]:
        rows = await self._fetch_call_rows(None, execution_id, after, limit)
        is_page_full = len(rows) == limit or any(row.fills_page for row in rows)
        items = [
            _build_call_record(row, receipt)
            for row in rows
            if (receipt := await parse_or_quarantine(self._database, row.receipt, row.id))
        ]
        return http.Page(items=items, next=str(rows[-1].number) if is_page_full else None)

    async def _fetch_call_rows(
        self, call_id: str | None, execution_id: str | None, after: int, limit: int
    ) -> list[queries.views.CallRecordRow]:
        return await queries.views.list_call_records(
            self._database,
            call_id=call_id,
            execution_id=execution_id,
            after=after,
            limit=limit,
            page_bytes=MAX_PAGE_BYTES,
        )

    async def list_questions(
        self, execution_id: str | None, cursor: str | None, limit: int, scope: AccessScope = UNRESTRICTED
    ) -> http.Page[http.Question]:
        after, last = max(execution_id or "", cursor or ""), execution_id + "." if execution_id else "g"
        return await self._fetch_questions(after, last, limit, scope)

    async def get_question(self, question_id: str, scope: AccessScope) -> http.Question | None:
        """Return the question if it is open and `scope` includes it, and None otherwise."""
        preceding_id = question_id[:-1] + chr(ord(question_id[-1]) - 1)
        return next(iter((await self._fetch_questions(preceding_id, question_id + ".", 1, scope)).items), None)

    async def _fetch_questions(self, after: str, last: str, limit: int, scope: AccessScope) -> http.Page[http.Question]:
        rows = await queries.views.list_questions(
            self._database,
            after=after,
            last=last,
            limit=limit,
            page_bytes=MAX_PAGE_BYTES,
            scope=scope.to_json(),
        )
        is_page_full = len(rows) == limit or any(row.fills_page for row in rows)
        # A question whose input cannot be decrypted is omitted, because an approver could not review it.
        questions = [
            (_build_question(row, receipt), row.now)
            for row in rows
            if row.input is not None and (receipt := await parse_or_quarantine(self._database, row.receipt, row.id))
        ]
        items = [question for question, now in questions if question.expires_at is None or question.expires_at > now]
        return http.Page(items=items, next=rows[-1].id if is_page_full else None)

    async def list_events(self, execution_id: str, after: int, limit: int) -> tuple[list[Event], bool]:
        """Return the events whose number exceeds `after`, and whether the execution can have more events."""
        rows = await queries.views.list_events(self._database, id=execution_id, after=after, limit=limit)
        if not rows:
            raise NotFound(f"There is no execution {execution_id}.")
        return [build_event(row) for row in rows if row.number is not None], not rows[0].is_complete

    async def list_checkpoints(self, execution_id: str, after: int, limit: int) -> http.Page[http.Checkpoint]:
        rows = await queries.versions.list_checkpoints(self._database, id=execution_id, after=after, limit=limit)
        items = [
            http.Checkpoint(
                id=row.id, step=row.step, next=tuple(map(get_triggered_node, row.pending)), at=row.at.astimezone(UTC)
            )
            for row in rows
        ]
        return http.Page(items=items, next=str(items[-1].step) if len(items) == limit else None)

    async def list_dead_letters(self, before: int | None, limit: int) -> http.Page[http.SetAside]:
        rows = await queries.registry.list_dead_letters(self._database, before_id=before or 2**62, limit=limit)
        items = [http.SetAside(**row._asdict()) for row in rows]
        return http.Page(items=items, next=str(items[-1].id) if len(items) == limit else None)


def format_trace_url(url_template: str | None, trace: TraceContext) -> str | None:
    """Return the link to `trace`. `url_template` is the setting `trace_url`."""
    return url_template and url_template.replace("{trace_id}", trace.trace_id)


def _parse_json(data: bytes | str | None) -> Any:
    return None if data is None else from_json(data)


def _parse_failure(data: str | None) -> Failure | None:
    try:
        return Failure.model_validate_json(data) if data else None
    except ValidationError:  # A single call's error is part of its receipt, which may be invalid.
        return None


def build_event(row: queries.views.TimelineRow | queries.overviews.EventRow) -> Event:
    assert row.number is not None and row.at is not None and row.type is not None
    detail = _parse_json(row.detail) or {}
    return Event(number=row.number, at=row.at.astimezone(UTC), type=row.type, call_id=row.call_id, detail=detail)


def _to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _build_attention(row: queries.views.ExecutionRow) -> http.Attention | None:
    if row.attention_receipt:
        if (cause := row.quarantine_cause) is None:
            try:
                return _build_call_attention(parse_receipt(row.attention_receipt, row.attention_call_id))
            except UnparsableReceipt as error:
                cause = error.cause
        return build_quarantine_attention(row.id, row.attention_call_id, cause, is_stopped=row.attention is not None)
    if row.has_no_orchestrator:
        return http.Attention.from_actions(
            reason="no_host",
            message=f"The graph or version of '{row.flow}' has changed since this execution started, "
            "and no orchestrator runs the one that it started on.",
            actions=[
                http.Action(description="List the earlier graph under the flow's `draining`"),
                http.Action(command=f"recibo move {row.id}"),
                http.Action(command=f"recibo cancel {row.id}"),
            ],
        )
    return http.Attention.model_validate_json(row.attention) if row.attention else None


def _build_call_attention(receipt: Receipt) -> http.Attention:
    if receipt.key_cycle:
        return describe_cycle(receipt.key_cycle)
    if receipt.undoes and receipt.state == "failed":
        return http.Attention.from_actions(
            reason="undo_failed",
            message=f"'{receipt.name}': {(receipt.alert or '').rstrip('.')}. No further undo runs until it is settled.",
            actions=[
                http.Action(description="To send it again", command=format_not_applied_command(receipt)),
                http.Action(
                    description="If you have undone it yourself", command=f"recibo resolve {receipt.id} applied"
                ),
            ],
            calls=(receipt.id,),
        )
    if receipt.state != "in_doubt":
        message = f"'{receipt.name}': {receipt.alert}"
        actions = [http.Action(command=f"recibo resolve {receipt.id} applied")]
        return http.Attention.from_actions(reason="alert", message=message, actions=actions, calls=(receipt.id,))
    if any(attempt.category == "restored" for attempt in receipt.unknown_attempts):
        cause = "the database was restored from a backup, and the effect may have been applied after that was taken"
        advice = (
            "Search the target by the effect's input. The idempotency key may differ in the run that the restore lost, "
            f"so an empty result for the key {receipt.idempotency_key} proves nothing."
        )
        not_applied_condition = "If a search by the input shows that the target did not apply it"
    else:
        cause = (receipt.unknown_attempts[-1].message or "").rstrip(".")
        advice = (
            f"Query the target for the idempotency key {receipt.idempotency_key}. If the handler doesn't send that key "
            f"or the target doesn't store it, search by the effect's input, which `recibo show {receipt.id}` prints."
        )
        not_applied_condition = "If the target did not apply it"
    lookup_note = " Its lookup is retried periodically." if receipt.has_lookup else ""
    return http.Attention.from_actions(
        reason="in_doubt",
        message=f"It is unknown whether '{receipt.name}' was applied: {cause}.{lookup_note} {advice}",
        actions=[
            http.Action(
                description="If the target applied it", command=f"recibo resolve {receipt.id} applied --output JSON"
            ),
            http.Action(
                description=not_applied_condition,
                command=format_not_applied_command(receipt),
                consequence="Recibo then sends the effect again if attempts remain.",
            ),
        ],
        calls=(receipt.id,),
    )


def _build_call_record(row: queries.views.CallRecordRow, receipt: Receipt) -> http.CallRecord:
    is_waiting = receipt.state == "pending" or receipt.wait_reason == "child"
    return http.CallRecord(
        id=receipt.id,
        execution_id=get_execution_id(receipt.id),
        kind=receipt.kind,
        name=receipt.name,
        node=receipt.node,
        parent_call_id=receipt.parent_call_id,
        tool_name=receipt.tool_name,
        tool_call_id=receipt.tool_call_id,
        state=receipt.state,
        waits_for=receipt.wait_reason or ("worker" if row.is_queued else "time") if is_waiting else None,
        attempts=receipt.attempt_count,
        history=tuple(
            http.AttemptRecord(
                worker=attempt.worker,
                lookup=attempt.lookup,
                started_at=_to_datetime(attempt.started),
                ended_at=None if attempt.ended is None else _to_datetime(attempt.ended),
                outcome=attempt.outcome,
                category=attempt.category,
                message=attempt.message,
                cleared_by=attempt.cleared_by,
            )
            for attempt in receipt.attempts
        ),
        model_requests=tuple(map(http.ModelRequestRecord.model_validate_json, row.model_requests)),
        input=_parse_json(row.input),
        requested_input=_parse_json(row.requested),
        evidence=_parse_json(row.evidence),
        revision=receipt.revision,
        output=_parse_json(row.output),
        error=receipt.error,
        idempotency_key=receipt.idempotency_key,
        decision=receipt.decision and build_decision_record(receipt.decision),
        votes=list_votes(receipt),
        settled_by=receipt.resolved_by,
        reuses=receipt.reused_call_id if receipt.state == "completed" else None,
        key_holder=(receipt.reused_call_id or row.key_owner_call_id)
        if receipt.wait_reason == "key"
        else receipt.conflicts_with,
        key_undone=bool(row.is_key_undone) and row.key_owner_call_id == (receipt.conflicts_with or receipt.id),
        key_released_by=receipt.key_released_by,
        undoes=receipt.undoes,
        child_id=receipt.child,
        alert=receipt.alert,
        opened_at=row.opened_at.astimezone(UTC),
        settled_at=row.settled_at.astimezone(UTC) if row.settled_at and receipt.state in SETTLED_STATES else None,
    )


def build_decision_record(decision: Decision) -> http.DecisionRecord:
    principal = decision.by
    return http.DecisionRecord(
        by=principal.name,
        display_name=principal.display_name,
        via=principal.via,
        at=_to_datetime(decision.at),
        approved=decision.approved,
        comment=decision.comment,
    )


def list_votes(receipt: Receipt) -> tuple[http.DecisionRecord, ...]:
    """Return the votes that count so far or, once the approval is decided, all votes for the current input."""
    if receipt.approval_state is None:
        return ()
    other_votes = receipt.approval_state.other_votes if receipt.decision else None
    return tuple(map(build_decision_record, (*(other_votes or ()), *receipt.approval_state.votes)))


def _build_question(row: queries.views.QuestionRow, receipt: Receipt) -> http.Question:
    is_approval, rule = receipt.wait_reason == "approval", approvals.get_rule(approvals.get_active_policy(receipt))
    expiry = approvals.get_expiry_time(receipt, row.due_at.timestamp() if row.due_at else None)
    return http.Question(
        id=receipt.id,
        execution_id=get_execution_id(receipt.id),
        flow=row.flow,
        ancestor_flows=tuple(row.ancestor_flows or ()),
        tenant=row.tenant,
        kind="approval" if is_approval else "question",
        name=receipt.name,
        payload=_parse_json(row.input),
        answer_schema=_get_verdict_schema() if is_approval else json.loads(row.schema or "{}"),
        roles=approvals.get_allowed_roles(receipt),
        needed=rule.count,
        votes=list_votes(receipt),
        excludes_requester=rule.excludes_requester,
        editable=rule.editable,
        input_schema=_parse_json(row.input_schema),
        revision=receipt.revision,
        escalated=bool(receipt.approval_state and receipt.approval_state.escalated),
        requested_by=row.requested_by,
        requester_display_name=row.requester_display_name,
        opened_at=row.opened_at.astimezone(UTC),
        expires_at=None if expiry is None else _to_datetime(expiry),
    )


@functools.cache
def _get_verdict_schema() -> dict[str, Any]:
    return http.Verdict.model_json_schema()
