"""Saves the state transitions of calls with compare-and-set, and notifies the processes that wait for them."""

import asyncio
import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

from pydantic_core import from_json, to_json

from recibo_contracts import limits, messages
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import SETTLED_STATES, Call, Receipt, RestoreInfo
from recibo_contracts.errors import InvalidPayload, Unavailable
from recibo_contracts.events import EventType
from recibo_contracts.ids import get_execution_id
from recibo_contracts.serialization.codec import reject_unknown_fields
from recibo_platform.database import queries
from recibo_platform.database.batch_parameters import PayloadBuffer, encode_rows
from recibo_platform.database.connection import Database
from recibo_platform.database.query import Session
from recibo_platform.database.read_only import check_writable
from recibo_platform.database.row_locks import REQUEST_LOCK_WAIT_SECONDS, RowLocked, RowLockIsolator
from recibo_platform.encryption.keyring import Damaged, MissingKey
from recibo_platform.engine.calls.receipts import (
    RECEIPT_ADAPTER,
    UnparsableReceipt,
    escape_nul_characters,
    quarantine_call,
)
from recibo_platform.engine.calls.receipts import parse_receipt as parse_receipt
from recibo_platform.engine.calls.unknown_fields import ExtendedReceipt, restore_unknown_fields
from recibo_platform.json_schema.equality import are_documents_equal, have_conflicting_fields
from recibo_platform.messaging.message_bus import MessageBus

TIMER_POLL_INTERVAL_SECONDS = 1.0
"""The maximum interval between a ledger's polls for due calls. A call that is due sooner triggers a notification."""
_LOAD_BATCH_SIZE = 1000
_VERIFICATION_POLL_COUNT = 30
_VERIFICATION_POLL_INTERVAL_SECONDS = 0.1
_QUARANTINED_DEPENDENCY_DELAY_SECONDS = 5.0
_MAX_NOTIFIED_OUTPUT_BYTES = 64 * 1024


def serialize_receipt(receipt: Receipt) -> bytes:
    """Return the stored JSON. It omits default values, unless it must contain the owners of unknown fields."""
    omits_defaults = not isinstance(receipt, ExtendedReceipt)
    data = RECEIPT_ADAPTER.dump_json(receipt, exclude_none=True, exclude_defaults=omits_defaults, by_alias=True)
    if isinstance(receipt, ExtendedReceipt):
        restore_unknown_fields(receipt, document := from_json(data))
        data = to_json(document)
    return escape_nul_characters(data)


@dataclass(slots=True)
class StoredCall(Call):
    row: queries.calls.CallRow = field(kw_only=True)
    """The row that `load_calls` read."""
    was_open: bool = False
    saved_row: queries.calls.SavedCallRow | None = None
    """The row that `save_calls` returned, or None if the call has not been saved."""
    is_locked: bool = False
    """Whether the save was skipped, because another transaction has locked the call or its execution."""

    @classmethod
    def from_row(cls, row: queries.calls.CallRow) -> Self:
        receipt = parse_receipt(row.receipt, row.id)
        if row.quarantine_cause:  # The receipt was repaired, but the row lacks its due time until it is released.
            raise UnparsableReceipt(row.id, row.receipt, row.quarantine_cause)
        restores = row.restores
        return cls(
            receipt,
            row.now,
            row.due_at,
            row.is_queued,
            row.has_execution_ended and not receipt.undoes,
            RestoreInfo(restores[-1], restores[0], row.opened_at, row.created_at) if restores else None,
            input=row.input,
            requester=row.requested_by,
            repeated_by=row.repeated_by or (),
            row=row,
            was_open=receipt.state not in SETTLED_STATES,
        )

    def record_save(self, saved_row: queries.calls.SavedCallRow | None) -> None:
        """Record the result of a compare-and-set. `saved_row` is None if it failed."""
        self.saved_row = saved_row

    def postpone_due_time(self, delay_seconds: float) -> None:
        self.due_at, self.is_modified = self.now + delay_seconds, True

    def mark_locked(self) -> None:
        self.is_locked = True

    def copy_after_save(self, now: float) -> StoredCall:
        """Return what a load would read after this call's save, if no other process has modified the call since."""
        row = self.row._replace(version=self.row.version + 1, is_queued=self.is_queued)
        return StoredCall(
            self.receipt,
            now,
            self.due_at,
            self.is_queued,
            self.has_execution_ended,
            self.restore,
            row=row,
            was_open=True,
        )


class PartialUpdate(NamedTuple):
    calls: list[StoredCall]
    skipped_ids: set[str]
    """The ids of the locked and the quarantined calls, which `calls` omits."""
    quarantined_ids: set[str]


class _SettledCall(NamedTuple):
    position: int
    call: StoredCall
    saved_row: queries.calls.SavedCallRow


class _ChangeRecord(TypedDict):
    """An element of the `changes` parameter of `save_calls`. The statement reads a missing key as null."""

    id: str
    execution: str
    version: int
    ended: bool
    receipt: bytes
    state: str
    wait_reason: str | None
    worker: str | None
    alert: bool
    due: float | None
    queued: bool
    open: bool
    settles: bool
    last_event: int
    start: int | None
    size: int | None
    reverts: NotRequired[bool]
    input_start: NotRequired[int | None]
    input_size: NotRequired[int | None]


class _EventRecord(TypedDict):
    number: int
    type: EventType
    call: str
    detail: dict[str, Any]


async def _load_call_rows(
    session: Session, ids: Collection[str], with_input: Collection[str]
) -> list[queries.calls.CallRow]:
    """After a start of PostgreSQL, wait for the restore detector to verify the server, or raise `Unavailable`."""
    for _ in range(_VERIFICATION_POLL_COUNT):
        rows = await queries.calls.load_calls(
            session, ids=list(ids), ids_with_input=list(with_input), max_inline_bytes=limits.MAX_INLINE_BYTES
        )
        if not rows or rows[0].is_incarnation_current:
            return rows
        await check_writable(session)  # No process can verify a read-only server.
        await asyncio.sleep(_VERIFICATION_POLL_INTERVAL_SECONDS)
    raise Unavailable("PostgreSQL was restarted or restored, and no ledger or orchestrator has verified it yet.")


async def load_calls(
    session: Session, ids: Collection[str], with_input: Collection[str] = (), quarantined_ids: set[str] | None = None
) -> list[StoredCall]:
    """Read the calls `ids`, with the inputs of those in `with_input`.

    If `quarantined_ids` is set, a call with an unparsable receipt is quarantined, added to that set, and omitted.

    Raises:
        Unavailable: The server is unverified.
        UnparsableReceipt: A receipt can't be parsed, and `quarantined_ids` is None.
    """
    calls = []
    for row in await _load_call_rows(session, ids, with_input):
        try:
            calls.append(StoredCall.from_row(row))
        except UnparsableReceipt as error:
            if quarantined_ids is None:
                raise
            quarantined_ids.add(row.id)
            if row.quarantine_cause is None or row.due_at is not None:
                await quarantine_call(session, error)
    return calls


async def save_calls(session: Session, calls: list[StoredCall]) -> None:
    """Write the calls that no other process has modified since they were read, and set `saved_row` on those."""
    payloads = PayloadBuffer()
    changes: list[_ChangeRecord] = []
    events: list[_EventRecord] = []
    event_counts: dict[str, int] = defaultdict(int)
    for call in calls:
        receipt, execution_id = call.receipt, get_execution_id(call.receipt.id)
        for event, detail in call.events:
            event_counts[execution_id] += 1
            events.append({"number": event_counts[execution_id], "type": event, "call": receipt.id, "detail": detail})
        start, size = payloads.add_shared(call.output, receipt.id, receipt.conversation_id)
        is_open, active_attempt = receipt.state not in SETTLED_STATES, receipt.active_attempt
        changes.append(
            {
                "id": receipt.id,
                "execution": execution_id,
                "version": call.row.version,
                "ended": call.row.has_execution_ended,
                "receipt": serialize_receipt(receipt),
                "state": receipt.state,
                "wait_reason": receipt.wait_reason,
                "worker": active_attempt.worker if active_attempt else None,
                "alert": receipt.alert is not None or receipt.key_cycle is not None,
                "due": call.due_at,
                "queued": call.is_queued,
                "open": is_open,
                "settles": call.was_open and not is_open,
                "last_event": event_counts[execution_id],
                "start": start,
                "size": size,
            }
        )
        if call.reverts_edits:
            changes[-1]["reverts"] = True
        if call.edited_input is not None:
            changes[-1]["input_start"], changes[-1]["input_size"] = payloads.add_shared(
                call.edited_input, receipt.id, receipt.conversation_id
            )
    rows = await queries.calls.save_calls(
        session,
        changes=encode_rows(changes),
        events=encode_rows(events),
        payloads=payloads.to_bytearray(),
        blocks=encode_rows(payloads.blocks),
    )
    saved_rows = {row.id: row for row in rows}
    for call in calls:
        call.record_save(saved_rows.get(call.receipt.id))


async def apply_transition(
    session: Session,
    ids: Collection[str],
    transition: Callable[[StoredCall], object],
    with_input: Collection[str] = (),
    cached_calls: Sequence[StoredCall] = (),
    *,
    quarantined_ids: set[str] | None = None,
    save: Callable[[Session, list[StoredCall]], Awaitable[None]] = save_calls,
) -> list[StoredCall]:
    """Apply `transition` to each call and save it. Reload and repeat for a call that was modified concurrently.

    `cached_calls` are additional calls. They need no initial load, because `transition` is certain to modify them, so
    the compare-and-set detects a stale copy. `quarantined_ids` is passed to `load_calls`. A call that `save` marks as
    locked is omitted from the result.
    """
    finished_calls: list[StoredCall] = []
    remaining_ids = list(ids)
    while remaining_ids or cached_calls:
        calls = [
            *cached_calls,
            *(
                await load_calls(session, remaining_ids[:_LOAD_BATCH_SIZE], with_input, quarantined_ids)
                if remaining_ids
                else ()
            ),
        ]
        cached_calls = ()
        for call in calls:
            transition(call)
        if modified_calls := [call for call in calls if call.is_modified]:
            await save(session, modified_calls)
        finished_calls += [call for call in calls if call.saved_row or not call.is_modified]
        remaining_ids[:_LOAD_BATCH_SIZE] = [
            call.receipt.id for call in modified_calls if not (call.saved_row or call.is_locked)
        ]
    return finished_calls


def build_result(
    receipt: Receipt,
    position: int,
    period: tuple[float, float],
    output: bytes | None,
    edited_input: bytes | None = None,
) -> messages.CallResult:
    """Return the result message of a settled call. `period` is its opening and settlement time in Unix seconds."""
    return messages.CallResult(
        call=receipt.id,
        position=position,
        kind=receipt.kind,
        name=receipt.name,
        state=receipt.state,
        opened_at=period[0],
        settled_at=period[1],
        output=output if output is None or len(output) > limits.MAX_INLINE_BYTES else output.decode(),
        error=receipt.error,
        input=None if edited_input is None else edited_input.decode(),
        reused=receipt.state == "completed" and receipt.reused_call_id is not None,
        parent_call_id=receipt.parent_call_id,
        tool_name=receipt.tool_name,
        tool_call_id=receipt.tool_call_id,
    )


async def _compare_with_format_1_owner(session: Session, receipt: Receipt, owner: Receipt) -> bool | None:
    """Return whether the stored inputs are equal, or None if the digests decide.

    Format 1 digested a decimal or a time as it was spelled, and omitted some union tags.
    """
    if receipt.reused_call_id or owner.input_identity or receipt.input_identity in (None, receipt.input_digest):
        return None
    inputs = [
        from_json(row.input)
        for row in await queries.business_keys.list_requested_inputs(session, ids=[receipt.id, owner.id])
    ]
    if len(inputs) != 2:
        return None
    if owner.has_same_input(receipt):
        return not have_conflicting_fields(*inputs)
    rows = await queries.registry.get_schema(session, digest=receipt.key_schema) if receipt.key_schema else []
    return are_documents_equal(inputs[0], inputs[1], from_json(rows[0].schema)) if rows else None


async def _has_edited_input(session: Session, receipt: Receipt, owner: Receipt, edited_input: bytes | None) -> bool:
    """Return whether `receipt` requests `edited_input`, the input of `owner` as an approver edited it."""
    if edited_input is None or owner.approval_state is None or owner.id == receipt.id or receipt.reused_call_id:
        return False
    (requested,) = await queries.business_keys.list_requested_inputs(session, ids=[receipt.id])
    rows = await queries.registry.get_schema(session, digest=owner.approval_state.schema)
    schema = from_json(rows[0].schema) if rows else {}
    return are_documents_equal(from_json(requested.input), from_json(edited_input), schema)


class CallService:
    def __init__(self, database: Database, bus: MessageBus) -> None:
        self.database = database
        self.bus = bus
        self.row_locks = RowLockIsolator(database)

    async def update_calls(
        self,
        ids: Collection[str],
        transition: Callable[[StoredCall], object],
        on_save: Callable[[Session, StoredCall], Awaitable[None]] | None = None,
    ) -> list[StoredCall]:
        """Run `apply_transition` for a request, and publish the notifications for the saved calls.

        `on_save` runs for each saved call, in the transaction of its save.

        Raises:
            RowLocked: A call stayed locked for `REQUEST_LOCK_WAIT_SECONDS`.
            UnparsableReceipt: A receipt can't be parsed.
        """
        deadline = time.monotonic() + REQUEST_LOCK_WAIT_SECONDS
        save = functools.partial(self._save_in_transaction, on_save) if on_save else save_calls
        while True:
            try:
                calls = await apply_transition(self.database, ids, transition, save=save)
            except RowLocked:
                while time.monotonic() < deadline and await self.row_locks.find_locked_ids(ids):
                    await asyncio.sleep(0.2)
                if time.monotonic() >= deadline:
                    raise
            else:
                await self.publish_notifications(calls)
                return calls

    async def _save_in_transaction(
        self, on_save: Callable[[Session, StoredCall], Awaitable[None]], _: Session, calls: list[StoredCall]
    ) -> None:
        async with self.database.transaction() as session:
            await save_calls(session, calls)
            for call in calls:
                if call.saved_row:
                    await on_save(session, call)

    async def update_parsable_calls(
        self, ids: Collection[str], transition: Callable[[StoredCall], object]
    ) -> list[StoredCall]:
        """Like `update_calls`, but quarantine and omit unparsable calls, and don't retry after `RowLocked`."""
        calls = await apply_transition(self.database, ids, transition, quarantined_ids=set())
        await self.publish_notifications(calls)
        return calls

    async def update_available_calls(
        self,
        ids: Collection[str],
        transition: Callable[[StoredCall], object],
        with_input: Collection[str] = (),
        cached_calls: Sequence[StoredCall] = (),
    ) -> PartialUpdate:
        """Like `update_calls`, but skip quarantined and locked calls."""
        locked_ids: set[str] = set()
        quarantined_ids: set[str] = set()
        save = functools.partial(self._save_unlocked_calls, locked_ids)
        calls = await apply_transition(
            self.database, ids, transition, with_input, cached_calls, quarantined_ids=quarantined_ids, save=save
        )
        await self.publish_notifications(calls)
        return PartialUpdate(calls, locked_ids | quarantined_ids, quarantined_ids)

    async def _save_unlocked_calls(self, locked_ids: set[str], session: Session, calls: list[StoredCall]) -> None:
        """Save the `calls` that are not locked. Mark the others, and add their ids to `locked_ids`."""
        if not any(self.row_locks.was_recently_locked(call.receipt.id) for call in calls):
            with contextlib.suppress(RowLocked):
                return await save_calls(session, calls)
        locked_ids |= await self.row_locks.find_locked_ids([call.receipt.id for call in calls])
        for call in calls:
            if call.receipt.id in locked_ids:
                call.mark_locked()
        if unlocked_calls := [call for call in calls if not call.is_locked]:
            await save_calls(session, unlocked_calls)
        return None

    async def publish_notifications(self, calls: list[StoredCall]) -> None:
        """Notify other processes of the results and the due work in `calls`. Call this after the commit."""
        results: dict[tuple[str, str, int], list[_SettledCall]] = defaultdict(list)
        has_runnable, has_due_work, ended_ids = False, False, []
        for call in calls:
            if saved_row := call.saved_row:
                is_newly_queued, releases_key = (
                    call.is_queued and not call.row.is_queued,
                    bool(saved_row.position and call.receipt.key),
                )
                is_due_soon = call.due_at is not None and call.due_at < call.now + TIMER_POLL_INTERVAL_SECONDS
                has_due_work = (
                    has_due_work or is_newly_queued or releases_key or is_due_soon or saved_row.needs_finalization
                )
                if saved_row.position and saved_row.owner:
                    results[saved_row.owner, get_execution_id(saved_row.id), saved_row.previous_position].append(
                        _SettledCall(saved_row.position, call, saved_row)
                    )
                elif saved_row.position and saved_row.is_standalone_call:
                    ended_ids += [saved_row.id, get_execution_id(saved_row.id)]
                elif saved_row.position:
                    has_runnable = has_runnable or saved_row.runnable
        await self._notify_orchestrators(results)
        if has_runnable:
            await self.bus.publish_notification("runnable")
        if has_due_work:
            await self.bus.publish_notification("due")
        if ended_ids:
            await self.bus.publish_notification(
                "ended", messages.Notification(v=messages.SCHEMA_VERSION, ended_ids=tuple(ended_ids))
            )

    async def _notify_orchestrators(self, results: dict[tuple[str, str, int], list[_SettledCall]]) -> None:
        notifications: dict[str, list[messages.ResultNotification]] = defaultdict(list)
        remaining_bytes = limits.MAX_INLINE_BYTES
        for (owner, execution_id, previous_position), settled_calls in results.items():
            calls = [item.call for item in settled_calls]
            size = sum(256 + len(call.output or b"") + (4096 if call.receipt.error else 0) for call in calls)
            inline_results: tuple[messages.CallResult, ...] = ()
            if size <= min(remaining_bytes, _MAX_NOTIFIED_OUTPUT_BYTES * len(calls)) and not any(
                call.receipt.revision or (call.receipt.error and call.receipt.error.applied_effects) for call in calls
            ):
                remaining_bytes -= size
                inline_results = tuple(
                    build_result(call.receipt, position, (call.row.opened_at, saved_row.now), call.output)
                    for position, call, saved_row in sorted(settled_calls, key=lambda item: item.position)
                )
            token = settled_calls[0].saved_row.token
            assert token is not None  # An execution that has an owner has a token.
            mac = messages.compute_results_mac(token, previous_position, inline_results)
            notifications[owner].append(
                messages.ResultNotification(
                    execution=execution_id, after=previous_position, results=inline_results, mac=mac
                )
            )
        for owner, batch in notifications.items():
            await self.bus.publish_notification(
                f"host.{owner}", messages.Notification(v=messages.SCHEMA_VERSION, result_notifications=tuple(batch))
            )

    async def resolve_key_wait(self, call: StoredCall) -> None:
        """Acquire the call's business key if it is free. Otherwise, continue from the state of the key's owner."""
        receipt, key = call.receipt, call.receipt.key
        assert key is not None
        async with self.database.transaction() as session:
            if receipt.reused_call_id:
                owner_id, is_undone, generation = receipt.reused_call_id, False, 0
            else:
                owner_id, is_undone, generation = (
                    await queries.business_keys.lock_business_key(
                        session, effect=receipt.name, key=key, call_id=receipt.id
                    )
                )[0]
            rows = (
                []
                if is_undone
                else await queries.business_keys.get_key_owner(session, call_id=receipt.id, owner_call_id=owner_id)
            )
            if not rows:
                execution_ids = sorted({get_execution_id(owner_id), get_execution_id(receipt.id)})
                undoable_rows = (
                    await queries.business_keys.list_undoable_key_owners(session, execution_ids=execution_ids)
                    if is_undone
                    else []
                )
                state_machine.reject_consumed_key(call, owner_id, is_undone, sorted(row.id for row in undoable_rows))
            elif (owner := parse_receipt(rows[0].receipt, owner_id)).state in ("failed", "cancelled"):
                if not state_machine.propagate_rejection(call, owner):
                    await queries.business_keys.transfer_business_key(
                        session, effect=receipt.name, key=key, call_id=receipt.id
                    )
                    state_machine.resolve_key_wait(call, receipt, None, generation=generation)
            elif await _has_edited_input(session, receipt, owner, rows[0].edited_input):
                row = rows[0]
                state_machine.resolve_key_wait(
                    call, owner, row.output, None, row.is_provisional, generation, has_equal_input=True
                )
            elif (is_equal := await _compare_with_format_1_owner(session, receipt, owner)) is False:
                state_machine.reject_conflicting_input(call, owner)
            else:
                row = rows[0]
                state_machine.resolve_key_wait(
                    call, owner, row.output, row.edited_input, row.is_provisional, generation, bool(is_equal)
                )
        await self.save_if_version_matches(call)

    async def resolve_reuse_wait(self, call: StoredCall, reused_call_id: str) -> None:
        """Continue `call` from the state of the earlier call whose result it would reuse."""
        rows = await queries.reuse.get_reused_call(
            self.database, reused_call_id=reused_call_id, call_id=call.receipt.id
        )
        for row in rows:
            reused = parse_receipt(row.receipt, reused_call_id)
            state_machine.resolve_reuse_wait(
                call, reused, row.output, row.edited_input, is_pending=row.is_pending, is_undone=row.is_undone
            )
        if not rows:
            state_machine.reject_consumed_key(call, reused_call_id, is_undone=False)
        await self.save_if_version_matches(call)

    async def resolve_signal_wait(self, call: StoredCall) -> None:
        """Consume the next signal for `call`, if there is one, and save the call in the same transaction."""
        receipt = call.receipt
        execution_id = get_execution_id(receipt.id)
        async with self.database.transaction() as session:
            await queries.executions.lock_execution(session, id=execution_id)
            signals = await queries.signals.take_signal(
                session, execution_id=execution_id, name=receipt.name, call_id=receipt.id
            )
            if signals and (error_message := await _check_signal_fields(session, receipt, signals[0])):
                await queries.signals.discard_signal(
                    session, execution_id=execution_id, name=receipt.name, call_id=receipt.id
                )
                state_machine.fail_call(call, "invalid_output", error_message)
            else:
                state_machine.resolve_signal_wait(call, signals[0].payload if signals else None)
            await save_calls(session, [call])
            if not call.saved_row:
                raise _StaleCallError
        await self.publish_notifications([call])

    async def resolve_waits(self, calls: list[StoredCall]) -> None:
        """Resolve the waits of `calls`.

        Most signal waits find no signal. That check needs no lock, because a signal that arrives concurrently
        increments the call's version.
        """
        owner_ids = await self._claim_unused_keys(calls)
        waits = {call.receipt.id: call for call in calls if call.receipt.wait_reason == "signal"}
        rows = await queries.signals.list_waits_without_signal(self.database, ids=list(waits)) if waits else []
        unsignalled_calls = {row.id: waits[row.id] for row in rows}
        for call in calls:
            if call.receipt.id in unsignalled_calls:
                state_machine.resolve_signal_wait(call, None)
            elif call.receipt.id not in owner_ids:
                await self.resolve_wait(call)
        await self.save_if_version_matches(*unsignalled_calls.values())

    async def _claim_unused_keys(self, calls: list[StoredCall]) -> set[str]:
        """Admit the `calls` whose business keys were never used, in two statements. Return their ids."""
        requests = {
            call.receipt.id: call
            for call in calls
            if call.receipt.wait_reason == "key" and call.receipt.key and not call.receipt.reused_call_id
        }
        if not requests:
            return set()
        rows = await queries.business_keys.claim_unused_keys(
            self.database,
            effects=[call.receipt.name for call in requests.values()],
            keys=[call.receipt.key or "" for call in requests.values()],
            call_ids=list(requests),
        )
        owner_ids = {row.id for row in rows}
        owners = [call for id, call in requests.items() if id in owner_ids]
        for call in owners:
            state_machine.resolve_key_wait(call, call.receipt, None)
        await self.save_if_version_matches(*owners)
        return owner_ids

    async def resolve_wait(self, call: StoredCall) -> None:
        """Check the business key, reused call or signal that `call` waits for."""
        try:
            if call.receipt.wait_reason == "key" and call.receipt.reused_call_id and not call.receipt.key:
                await self.resolve_reuse_wait(call, call.receipt.reused_call_id)
            elif call.receipt.wait_reason == "key":
                await self.resolve_key_wait(call)
            elif call.receipt.wait_reason == "signal":
                await self.resolve_signal_wait(call)
        except _StaleCallError, MissingKey:
            return  # The call stays due, for the next poll or for a ledger that has the encryption key.
        except UnparsableReceipt as error:  # It belongs to the call that `call` waits for.
            await quarantine_call(self.database, error)
            call.postpone_due_time(_QUARANTINED_DEPENDENCY_DELAY_SECONDS)
            await self.save_if_version_matches(call)
        except Damaged as error:
            state_machine.fail_call(call, "invalid_output", str(error))
            await self.save_if_version_matches(call)

    async def save_if_version_matches(self, *calls: StoredCall) -> None:
        """Save `calls` once. A call that was modified concurrently may have read stale data, so it stays due."""
        if modified_calls := [call for call in calls if call.is_modified]:
            await save_calls(self.database, modified_calls)
            await self.publish_notifications(modified_calls)


async def _check_signal_fields(session: Session, receipt: Receipt, signal: queries.signals.SignalRow) -> str | None:
    """Return the error for a field that the wait would drop. The API has no schema for a signal that arrives early."""
    if signal.format and b"{" in signal.payload:
        for row in await queries.registry.get_schema(session, digest=receipt.schema):
            try:
                reject_unknown_fields(from_json(signal.payload), from_json(row.schema), "The signal's payload")
            except InvalidPayload as error:
                return str(error)
    return None


class _StaleCallError(Exception):
    """Rolls back the consumption of a signal by a call that was modified after it was read."""
