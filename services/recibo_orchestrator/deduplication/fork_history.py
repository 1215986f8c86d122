"""Keeps a fork from repeating the effects and child flows of the executions that it was forked from."""

from collections import defaultdict
from collections.abc import Collection

from pydantic_core import from_json

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.http import Attention
from recibo_contracts.serialization.value_identity import compute_identity
from recibo_contracts.tenants import qualify_key
from recibo_contracts.turn_options import BLOCKED_REQUEST_RECORD_KEY
from recibo_orchestrator.replay.protocols import StepRecordStore
from recibo_orchestrator.state.call_history import SIDE_EFFECT_KINDS
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.calls.attention_actions import list_fork_actions
from recibo_platform.engine.calls.call_formatting import format_call, format_input_difference
from recibo_platform.engine.calls.call_service import parse_receipt

_UNKNOWN_CONTRACT = ("", "")
_MAX_BLOCKED_INPUT_BYTES = 100_000


def store_blocked_request(store: StepRecordStore, request: CallRequest, attention: Attention) -> None:
    """Store the `request` that stops a fork in a step record, which is encrypted, unlike `attention`."""
    record = None
    if len(request.input) <= _MAX_BLOCKED_INPUT_BYTES:
        record = {"name": request.name, "input": request.input.decode(), "message": attention.message}
    store.put_step_record(BLOCKED_REQUEST_RECORD_KEY, record)


class ForkHistory:
    def __init__(self, execution_id: str, tenant: str | None, released_call_ids: Collection[str]) -> None:
        self._tenant = tenant
        self._execution_id = execution_id
        self._released_call_ids = released_call_ids
        self._unclaimed_inputs: dict[tuple[str, str], dict[str, bytes]] = {}
        """By kind and name, the calls that the fork has not requested yet, with their inputs."""
        self._completed_call_ids: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._failed_children: dict[str, str] = {}
        """By call id, the child execution that failed after it may have applied an effect."""
        self._identities: dict[str, str | None] = {}
        """By call id, the identity of the call's input as a typed value."""

    async def load_calls(self, database: Database) -> None:
        for row in await queries.orchestrator.list_inherited_calls(database, id=self._execution_id):
            receipt = parse_receipt(row.receipt, row.id) if row.receipt else None
            contract = (receipt.kind, receipt.name) if receipt else _UNKNOWN_CONTRACT
            self._unclaimed_inputs.setdefault(contract, {})[row.id] = row.input or b"an input that is no longer stored"
            if receipt and receipt.child and receipt.state != "completed":
                self._failed_children[row.id] = receipt.child
            if receipt and receipt.state == "completed":
                assert row.input is not None  # Skipping the call would keep the fork from reusing its result.
                self._completed_call_ids[
                    *contract, receipt.key or "", compute_identity(from_json(row.input)).digest
                ].append(row.id)
                if receipt.kind == "child":  # Its input has no type by which to decode it.
                    self._identities[row.id] = receipt.input_identity

    def discard_call(self, call_id: str) -> None:
        """Record that a request has reused the call `call_id`, which another duplicate check found."""
        for inputs in self._unclaimed_inputs.values():
            inputs.pop(call_id, None)
        for call_ids in self._completed_call_ids.values():
            if call_id in call_ids:
                call_ids.remove(call_id)

    def claim_matching_call(self, request: CallRequest, known_ids: Collection[str] = ()) -> str | Attention | None:
        """Return the id of the call whose result `request` reuses, a reason to stop, or None if `request` is new.

        The requester knows of the calls `known_ids`, so a request with another input is not a repeat of those.
        """
        if not self._unclaimed_inputs or request.kind not in SIDE_EFFECT_KINDS:
            return None
        contract = (request.kind, request.name)
        if matching_ids := self._find_completed_calls(request):
            del self._unclaimed_inputs[contract][matching_ids[0]]
            return matching_ids.pop(0)
        other_inputs = self._unclaimed_inputs.get(contract, {}) | self._unclaimed_inputs.get(_UNKNOWN_CONTRACT, {})
        blocking_ids = [id for id in other_inputs if id not in self._released_call_ids and id not in known_ids]
        if not blocking_ids:
            return None
        if child_id := self._failed_children.get(blocking_ids[0]):
            conflict = (
                f"its child execution {child_id} ended without a result after it may have applied effects, "
                "and a new child would apply them again."
            )
        else:
            recorded_input = other_inputs[blocking_ids[0]]
            conflict = (
                f"call {blocking_ids[0]} ran {format_call(request.name, recorded_input)}, "
                "and its result can't be reused for this request."
                f"{format_input_difference(request.input_codec, recorded_input, request.input)}"
            )
        return Attention.from_actions(
            reason="forked",
            message=f"This fork requests {format_call(request.name, request.input)}. Before the fork, {conflict}",
            actions=list_fork_actions(self._execution_id, request.name),
            calls=tuple(blocking_ids),
        )

    def _find_completed_calls(self, request: CallRequest) -> list[str] | None:
        """Return the calls whose input has the same JSON as the request's, or else an equal value in other JSON."""
        prefix = (request.kind, request.name, qualify_key(self._tenant, request.key) if request.key else "")
        if call_ids := self._completed_call_ids.get((*prefix, compute_identity(from_json(request.input)).digest)):
            return call_ids
        candidates = (
            call_ids for group, call_ids in self._completed_call_ids.items() if call_ids and group[:3] == prefix
        )
        return next((ids for ids in candidates if self._get_identity(ids[0], request) == request.identity), None)

    def _get_identity(self, call_id: str, request: CallRequest) -> str | None:
        if call_id not in self._identities and request.input_codec:
            data = self._unclaimed_inputs[request.kind, request.name][call_id]
            try:
                self._identities[call_id] = compute_identity(request.input_codec.decode(data), data).digest
            except InvalidPayload:  # The contract has changed since the call was made.
                self._identities[call_id] = None
        return self._identities.get(call_id)
