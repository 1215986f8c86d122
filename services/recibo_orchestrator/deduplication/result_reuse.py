"""Finds the earlier call whose result a new request must reuse instead of applying an effect a second time.

The new call's receipt names the earlier call in `reused_call_id`. The ledger waits for the earlier call and copies
its result, or runs the new call if the earlier one failed or was undone. A request with a business key is deduplicated
by that key instead.
"""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from recibo._internal.runtime_protocol import CallRequest
from recibo.agents._contracts import McpCall
from recibo_contracts.errors import InvalidPayload, Unavailable
from recibo_contracts.serialization.value_identity import compute_identity
from recibo_orchestrator.conversations.failed_tool_calls import (
    AppliedEffect,
    list_previous_turn_call_ids,
    load_applied_effect,
)
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.replay.protocols import ReplayedExecution
from recibo_orchestrator.state.call_history import SIDE_EFFECT_KINDS, CallEntry
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_orchestrator.state.request_history import list_preceding_entries
from recibo_orchestrator.state.tool_runs import get_tool_run
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.calls.receipts import UnparsableReceipt
from recibo_platform.engine.executions.failed_turns import FailedTurns, TurnCall


class ResultReuse:
    def __init__(self, execution: ReplayedExecution, database: Database, *, has_stored_calls: bool) -> None:
        self._duplicates = _DuplicateIndex(execution, database, has_stored_calls)
        self._execution = execution
        self._failed_turn_calls: dict[str, _FailedTurnCall] = {}
        self._failed_tool_calls = _FailedToolCalls(execution, database)
        self._by_contract: dict[tuple[str, str], dict[str, list[_FailedTurnCall]]] = {}
        """By kind and name, and then by input identity. A contract is indexed at its first request."""

    def add_failed_turns(self, turns: FailedTurns, reflected_ids: Container[str] = ()) -> None:
        """Make the outstanding calls of `turns` available for reuse. The call history must already be loaded.

        The graph continues after the calls `reflected_ids`, so only a model's duplicate request reuses one of those.
        """
        for call in turns.outstanding_calls:
            reusing_call_id = turns.reusing_call_ids.get(call.receipt.id)
            reusing_entry = self._execution.call_history.entries.get(reusing_call_id or "")
            if call.receipt.key is None and (reusing_entry or not reusing_call_id):
                self._failed_turn_calls[call.receipt.id] = _FailedTurnCall(
                    call, reusing_entry, call.receipt.id in reflected_ids
                )

    async def load_candidates(self, request: CallRequest) -> None:
        """Load the calls that `request` may duplicate, if `request.is_deduplicated`.

        The caller must not suspend between `find_reusable_call_id` and `register_call`.
        """
        await self._failed_tool_calls.load_calls()
        await self._duplicates.load_calls(request)

    def find_reusable_call_id(self, graph_task: GraphTask, request: CallRequest) -> str | None:
        """Return the id of the call whose result `request` must reuse, if any."""
        if (
            request.kind not in SIDE_EFFECT_KINDS
            or request.key
            or not (request.is_deduplicated or self._failed_turn_calls)
        ):
            return None
        identity = compute_input_identity(request, request.input)
        if request.is_deduplicated and (call_id := self._duplicates.find_call_id(graph_task, request, identity)):
            return call_id
        calls = self._index_failed_turn_calls(request).get(identity, ())
        matches = (call for call in calls if call.is_available and (request.is_deduplicated or not call.is_reflected))
        call_id = next((call.recorded.receipt.id for call in matches), None)
        return call_id or (self._failed_tool_calls.find_call_id(request, identity) if request.is_deduplicated else None)

    def _index_failed_turn_calls(self, request: CallRequest) -> dict[str, list[_FailedTurnCall]]:
        if (contract := (request.kind, request.name)) not in self._by_contract:
            by_identity = self._by_contract[contract] = defaultdict(list)
            for call in self._failed_turn_calls.values():
                receipt, row = call.recorded.receipt, call.recorded.row
                if (receipt.kind, receipt.name) == contract:
                    for identity in _compute_input_identities(request, (row.input, row.requested)):
                        by_identity[identity].append(call)
        return self._by_contract[contract]

    def register_call(self, request: CallRequest, entry: CallEntry, reused_call_id: str | None) -> None:
        """Record that `entry` was opened for `request`, and that it reuses `reused_call_id` if that is set."""
        if request.kind == "effect" and not request.key:
            self._duplicates.add_call(request, entry)
        if reused_call_id and (call := self._failed_turn_calls.get(reused_call_id)):
            call.mark_reused(entry)

    def register_nested_call(self, name: str) -> None:
        """Record that the ledger has opened a call of the effect `name`, which a later request may duplicate."""
        self._duplicates.mark_stale(name)


@dataclass(slots=True)
class _FailedTurnCall:
    """A call of a failed turn. Only one request can reuse it, so a second identical request is a new effect."""

    recorded: TurnCall
    reusing_entry: CallEntry | None
    is_reflected: bool

    @property
    def is_available(self) -> bool:
        return self.reusing_entry is None or bool(self.reusing_entry.result and self.reusing_entry.result.error)

    def mark_reused(self, reusing_entry: CallEntry) -> None:
        self.reusing_entry = reusing_entry


class _FailedToolCalls:
    """The effects that the previous turn applied in tool calls that then failed."""

    def __init__(self, execution: ExecutionControl, database: Database) -> None:
        self._execution = execution
        self._database = database
        self._lock = asyncio.Lock()
        self._effects: dict[str, AppliedEffect | None] = {}

    async def load_calls(self) -> None:
        async with self._lock:
            try:
                for call_id in list_previous_turn_call_ids():
                    if call_id not in self._effects:
                        effect = await load_applied_effect(self._database, call_id, self._execution.conversation_id)
                        self._effects[call_id] = effect
            except UnparsableReceipt as error:
                self._execution.fail(error)
                await self._execution.halt()
            except Unavailable:
                self._execution.abandon()
                await self._execution.halt()

    def find_call_id(self, request: CallRequest, identity: str) -> str | None:
        """Return the id of the effect to reuse. Each effect matches one of a tool call's identical requests."""
        call_ids = dict.fromkeys(
            effect.original_id
            for effect in map(self._effects.get, list_previous_turn_call_ids() if self._effects else ())
            if effect
            and effect.receipt.name == request.name
            and identity in {effect.receipt.input_identity, *_compute_input_identities(request, [effect.edited_input])}
        )
        tool_call_entries = tool_run.entries if call_ids and (tool_run := get_tool_run()) else ()
        index = sum((entry.name, entry.identity) == (request.name, request.identity) for entry in tool_call_entries)
        return next(itertools.islice(call_ids, index, None), None)


class _DuplicateIndex:
    """The calls of this execution for each effect and input, in the order in which they were opened.

    Each duplicate reuses the previous one, so when the first fails, only the second runs.
    """

    def __init__(self, execution: ExecutionControl, database: Database, has_stored_calls: bool) -> None:
        self._execution = execution
        self._database = database
        self._has_stored_calls = has_stored_calls
        self._lock = asyncio.Lock()
        self._opened_entries: dict[tuple[str, str], list[CallEntry]] = defaultdict(list)
        self._stored_call_ids: dict[str, dict[str, list[str]]] = {}
        self._stale_names: set[str] = set()
        """Effects with a call that `_opened_entries` lacks, or whose input an approver may have edited."""

    async def load_calls(self, request: CallRequest) -> None:
        name = request.name
        async with self._lock:
            is_stale = name in self._stale_names
            if not is_stale and (name in self._stored_call_ids or not self._has_stored_calls):
                return
            self._stale_names.discard(name)
            try:
                if is_stale:
                    await self._execution.wait_for_commit()
                rows = await queries.reuse.list_reusable_calls(
                    self._database, id=self._execution.id, kind="effect", name=name
                )
            except Unavailable:
                self._execution.abandon()
                await self._execution.halt()
            except BaseException:  # The caller was cancelled, so the next one must load.
                self._stale_names.add(name)
                raise
            self._stored_call_ids[name] = defaultdict(list)
            for row in rows:
                for identity in _compute_input_identities(request, (row.input, row.requested)):
                    self._stored_call_ids[name][identity].append(row.id)

    def find_call_id(self, graph_task: GraphTask, request: CallRequest, identity: str) -> str | None:
        """Return the latest call that `request` duplicates. The requests of one tool call never reuse each other."""
        tool_run = get_tool_run() if request.from_tool else None
        tool_call_entry_ids = {entry.id for entry in tool_run.entries if not entry.is_unapplied} if tool_run else set()
        if tool_call_entry_ids and any(
            entry.id in tool_call_entry_ids for entry in list_preceding_entries(graph_task, request)
        ):
            return None  # The tool has a retry loop, which `RetryLoopGuard` checks.
        stored_ids = self._stored_call_ids.get(request.name, {}).get(identity, ())
        opened_ids = (
            entry.id for entry in self._opened_entries.get((request.name, identity), ()) if not entry.is_unapplied
        )
        earlier_ids = list(
            itertools.takewhile(lambda call_id: call_id not in tool_call_entry_ids, (*stored_ids, *opened_ids))
        )
        return earlier_ids[-1] if earlier_ids else None

    def mark_stale(self, name: str) -> None:
        self._stale_names.add(name)

    def add_call(self, request: CallRequest, entry: CallEntry) -> None:
        if request.is_deduplicated:
            self._opened_entries[request.name, compute_input_identity(request, request.input)].append(entry)
        if not request.is_deduplicated or (request.policy.rule and request.policy.rule.editable):
            self._stale_names.add(request.name)


def _compute_input_identities(request: CallRequest, inputs: Iterable[bytes | None]) -> set[str]:
    """Return the identities of `inputs`. A request repeats an edited call if it has its applied or requested input."""
    return {compute_input_identity(request, data) for data in inputs if data is not None}


def compute_input_identity(request: CallRequest, data: bytes) -> str:
    """Return the identity of the stored input `data`, as the contract of `request` reads it."""
    value: Any
    try:
        value = request.input_codec.decode(data) if request.input_codec else from_json(data)
    except InvalidPayload:  # The contract has changed since `data` was stored.
        value = from_json(data)
    if isinstance(value, McpCall):  # Its `tool_call_id` differs in every request.
        value = value.tool, value.arguments
    return compute_identity(value, data).digest
