"""Prepares an execution to continue its conversation: after a failed turn, from a checkpoint, or with an update."""

from collections.abc import Sequence
from typing import Any

from recibo_contracts.errors import Unavailable
from recibo_contracts.turn_options import StateCommand, StateUpdates, TurnOptions
from recibo_orchestrator.conversations.continuation import restore_turn_heads
from recibo_orchestrator.conversations.turn_start import TurnStart, load_turn
from recibo_orchestrator.deduplication.deduplicator import Deduplicator
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.loading.flow_loader import LoadedFlow
from recibo_orchestrator.state.execution_control import ExecutionControl
from recibo_platform.database import queries
from recibo_platform.database.connection import Database
from recibo_platform.engine.executions.failed_turns import TurnCall, load_failed_turns


class TurnLoader:
    """Implements the patches' `ConversationTurn`."""

    def __init__(
        self, execution: ExecutionControl, database: Database, row: queries.orchestrator.AcquiredExecutionRow
    ) -> None:
        self.options: TurnOptions | None = None
        """Set for an execution that the Agent Server API started."""
        self.start: TurnStart | None = None
        """Set until the root graph has started from the checkpoint of another turn."""
        self._execution = execution
        self._database = database
        self._row = row

    async def load_turn(
        self, options: TurnOptions | None, input: bytes, checkpointer: BufferedCheckpointer, deduplicator: Deduplicator
    ) -> None:
        """Select the checkpoint to start from, and give `deduplicator` the effects that must not be repeated."""
        row, database = self._row, self._database
        self.options = options
        if options:
            checkpointer.retain_writes()  # A thread's history shows the result of each task.
        if options and (row.follows_failed_turn or options.checkpoint_id or options.kind != "input"):
            command = StateCommand.model_validate_json(input) if options.kind == "command" else None
            turn = await load_turn(
                database, self._execution, checkpointer, options, command, is_first_run=row.is_first_run
            )
            self.start = turn.start
            deduplicator.result_reuse.add_failed_turns(turn.turns, turn.reflected_ids)
            if turn.has_new_inherited_calls and not row.has_inherited_calls:
                await deduplicator.fork_history.load_calls(database)
            deduplicator.trusts_informed_models = options.kind == "input"
        elif row.follows_failed_turn:
            turns = await load_failed_turns(database, row.id)
            deduplicator.result_reuse.add_failed_turns(turns)
            if turns.latest and not row.is_child and checkpointer.heads == turns.completed_heads:
                await restore_turn_heads(checkpointer, row.conversation_id, turns.latest)
                self.start = TurnStart(turns.latest)

    def decode_input(self, flow: LoadedFlow, input: bytes) -> Any:
        """Return the graph's input, which is None to continue, or the `StateUpdates` to apply instead of a run."""
        if self.options is None or self.options.kind == "input":
            return flow.decode_input(input)
        return StateUpdates.model_validate_json(input) if self.options.kind == "update" and self.start else None

    def take_start(self) -> TurnStart | None:
        start, self.start = self.start, None
        return start

    async def load_conversation_calls(self) -> Sequence[TurnCall]:
        """A fork's state also reflects the calls of the conversations that it was forked from."""
        calls: list[TurnCall] = []
        execution_id: str | None = self._row.id
        try:
            while execution_id:
                calls[:0] = (await load_failed_turns(self._database, execution_id, includes_all=True)).outstanding_calls
                rows = await queries.debugging.get_execution_progress(self._database, id=execution_id)
                execution_id = rows[0].forked_from if rows else None
        except Unavailable:
            self._execution.abandon()
            await self._execution.halt()
        return calls
