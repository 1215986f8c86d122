"""Determines which effects of a conversation the state at one of its checkpoints reflects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from recibo_contracts.errors import Conflict, NotFound
from recibo_contracts.ids import get_execution_id
from recibo_platform.database import queries
from recibo_platform.database.queries.branches import AncestorRow, ThreadHeadRow
from recibo_platform.database.query import Session
from recibo_platform.engine.executions.failed_turns import TurnCall


@dataclass(frozen=True)
class Ancestry:
    """A checkpoint and its ancestors, back to the end of a completed turn. It is empty for a new conversation.

    That turn has reported or reused all effects of the turns before it, so only later turns need a comparison.
    """

    checkpoints: Sequence[AncestorRow] = ()

    @classmethod
    async def load(cls, session: Session, conversation_id: str, checkpoint_id: str | None) -> Self:
        """Raise `NotFound` if the conversation has no root checkpoint `checkpoint_id`."""
        if checkpoint_id is None:
            return cls()
        rows = await queries.branches.list_checkpoint_ancestry(
            session, checkpoint_id=checkpoint_id, conversation_id=conversation_id
        )
        if not rows:
            raise NotFound(f"This thread has no checkpoint {checkpoint_id!r}.")
        return cls(rows)

    @property
    def base_turn(self) -> int:
        """The completed turn at which the ancestry ends, or -1."""
        last = self.checkpoints[-1] if self.checkpoints else None
        return last.turn if last and last.is_turn_end and last.turn is not None else -1

    def list_unfinished_execution_ids(self) -> list[str]:
        """Return the turns whose work a run without an input would continue."""
        return sorted({row.execution_id for row in self.checkpoints if row.execution_id and not row.is_turn_end})

    def find_reflected_ids(self, calls: Sequence[TurnCall]) -> set[str]:
        """Return the ids of the `calls` whose step finished in this ancestry, and of the calls that those reused."""
        finished_steps = {(row.execution_id, row.parent_id) for row in self.checkpoints if row.source == "loop"}
        reused_ids = {call.receipt.id: call.receipt.reused_call_id for call in calls}
        reflected_ids: set[str] = set()
        for call in calls:
            if (get_execution_id(call.root.row.id), call.root.row.step) in finished_steps:
                call_id: str | None = call.receipt.id
                while call_id and call_id not in reflected_ids:
                    reflected_ids.add(call_id)
                    call_id = reused_ids.get(call_id)
        # A reused child's effects are those of the execution that the original call started.
        return reflected_ids | {call.receipt.id for call in calls if call.root.receipt.id in reflected_ids}

    async def check_can_branch(self, session: Session, conversation_id: str) -> None:
        """Raise `Conflict` if a run from this checkpoint could repeat an effect of another conversation."""
        (row,) = await queries.branches.check_foreign_effects(
            session, conversation_id=conversation_id, base_turn=self.base_turn
        )
        if row.has_foreign_effects:
            raise Conflict(
                "This thread shares that checkpoint with a fork or with the thread that it was copied from, whose "
                "effects a run from it could repeat. Branch in the original thread, or use `recibo fork`."
            )


async def find_thread_head(
    session: Session, conversation_id: str, last_id: str | None = None, excluded_id: str | None = None
) -> ThreadHeadRow | None:
    """Return the thread's current checkpoint, considering only the turns up to the execution `last_id`."""
    rows = await queries.branches.list_thread_heads(
        session, conversation_ids=[conversation_id], last_id=last_id, excluded_id=excluded_id
    )
    return rows[0] if rows else None
