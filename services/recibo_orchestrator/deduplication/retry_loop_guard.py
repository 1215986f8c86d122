"""Detects a retry loop: one run of a graph task requests an effect again after an identical one was applied.

Only an operator can tell whether the second request is a retry or a second effect, so the execution stops. Requests
that are concurrent, or that come from different tasks of one graph, are separate effects.
"""

from collections.abc import Collection, Iterator

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.calls.repeat_choices import RepeatChoice, encode_choice
from recibo_contracts.errors import Unavailable
from recibo_contracts.http import Action, Attention
from recibo_contracts.messages import CallResult
from recibo_orchestrator.concurrency.withdrawals import WithdrawalTracker
from recibo_orchestrator.replay.graph_task import GraphTask
from recibo_orchestrator.state.call_history import SIDE_EFFECT_KINDS, CallEntry
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_orchestrator.state.request_history import iterate_identical_requests, list_preceding_entries
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.calls import call_service
from recibo_platform.engine.calls.call_formatting import format_call
from recibo_platform.engine.calls.receipts import UnparsableReceipt


def _iterate_candidates(
    graph_task: GraphTask, request: CallRequest, *, includes_concurrent: bool
) -> Iterator[CallEntry]:
    """Yield each call that `request` may repeat once, including those that are opened while the caller waits."""
    visited: set[CallEntry] = set()
    while entries := [entry for entry in list_preceding_entries(graph_task, request) if entry not in visited]:
        visited.update(entries)
        yield from entries
    if includes_concurrent:
        groups = iterate_identical_requests(graph_task, request)
        yield from [entry for group, _ in groups for entry in group.by_entry if entry not in visited]


class RetryLoopGuard:
    def __init__(
        self,
        execution: ExecutionControl,
        withdrawals: WithdrawalTracker,
        database: Database,
        released_call_ids: Collection[str],
    ) -> None:
        self._execution = execution
        self._withdrawals = withdrawals
        self._database = database
        self._released_call_ids = released_call_ids
        self._child_effects: dict[str, str | None] = {}
        """By the id of a settled `run_flow` call, the name of an effect that a second child would repeat."""

    async def check_request(
        self, graph_task: GraphTask, call_id: str, request: CallRequest
    ) -> CallResult | Attention | None:
        """Return the result that `request` reuses, the reason to stop, or None to open `request` as usual."""
        if request.kind not in SIDE_EFFECT_KINDS or request.key or self._has_choice("release", call_id):
            return None
        is_reuse_chosen = self._has_choice("reuse", call_id)
        if request.repeatable and not is_reuse_chosen:
            return None
        # A replay's timing can make the two requests concurrent, and the operator's choice must still apply.
        for entry in _iterate_candidates(graph_task, request, includes_concurrent=is_reuse_chosen):
            while not entry.result:
                await self._withdrawals.wait_until_settled(graph_task, entry)
            if entry.is_unapplied:
                continue
            effect_name = entry.name if entry.kind == "effect" else await self.get_child_effect(entry.id)
            if effect_name and is_reuse_chosen:
                return entry.result
            if effect_name:
                return self._build_attention(graph_task.node, call_id, request, entry, effect_name)
        return None

    def _has_choice(self, choice: RepeatChoice, call_id: str) -> bool:
        return encode_choice(choice, call_id) in self._released_call_ids

    async def get_child_effect(self, call_id: str) -> str | None:
        """Return the name of an effect that running the child of the settled call `call_id` again would repeat."""
        if call_id not in self._child_effects:
            try:
                self._child_effects[call_id] = await self._find_child_effect(call_id)
            except UnparsableReceipt as error:
                self._execution.fail(error)
                await self._execution.halt()
            except Unavailable:  # The loop that made the request would catch this error.
                self._execution.abandon()
                await self._execution.halt()
        return self._child_effects[call_id]

    async def _find_child_effect(self, call_id: str) -> str | None:
        """Like `_find_applied_effect`, for the child that `call_id` started or whose result it reuses."""
        for call in await call_service.load_calls(self._database, [call_id]):
            if call.receipt.child:
                return await self._find_applied_effect(call.receipt.child)
            if call.receipt.reused_call_id:
                return await self._find_child_effect(call.receipt.reused_call_id)
        return None

    async def _find_applied_effect(self, execution_id: str) -> str | None:
        """Return the name of an effect of `execution_id` or a descendant that running it again would apply twice."""
        rows = await queries.executions.list_receipts(self._database, id=execution_id)
        receipts = [call_service.parse_receipt(row.receipt, row.id) for row in rows]
        undone_ids = {receipt.undoes for receipt in receipts if receipt.state == "completed"}
        for receipt in receipts:
            if receipt.kind == "child":
                if effect_name := await self._find_child_effect(receipt.id):
                    return effect_name
            elif (receipt.may_have_side_effects or (receipt.reused_call_id and receipt.state == "completed")) and not (
                receipt.key or receipt.repeatable or receipt.undoes or receipt.id in undone_ids
            ):
                return receipt.name
        return None

    def _build_attention(
        self, node: str, call_id: str, request: CallRequest, earlier_entry: CallEntry, effect_name: str
    ) -> Attention:
        execution_id, is_child = self._execution.id, earlier_entry.kind == "child"
        earlier_outcome = f", whose child execution applied '{effect_name}'" if is_child else ", which was applied"
        return Attention.from_actions(
            reason="repeated",
            message=f"The node '{node}' requests {format_call(request.name, request.input)} again, as a retry "
            "loop would. "
            f"The earlier request is call {earlier_entry.id}, "
            f"{format_call(earlier_entry.name, earlier_entry.input_preview)}{earlier_outcome}. "
            "The new request has not been sent. To prevent this in new executions, move the request out of the loop, "
            f"give '{effect_name}' a business key, or declare it with repeatable=True if each request is a new effect.",
            actions=[
                Action(
                    description="To return the earlier result and send nothing",
                    command=f"recibo retry {execution_id} --reuse",
                ),
                Action(
                    description=f"To {'run' if is_child else 'apply'} it again",
                    command=f"recibo retry {execution_id} --release",
                ),
            ],
            calls=(earlier_entry.id,),
            held_call=call_id,
        )
