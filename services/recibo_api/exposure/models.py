"""An exposed flow or specialist, and a snapshot of one of its executions."""

from dataclasses import dataclass
from typing import NamedTuple

from recibo_api.auth.access_control import get_scope
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, InvalidPayload


@dataclass(frozen=True)
class ExposedTarget:
    name: str
    is_flow: bool
    version: str
    description: str
    text_field: str | None

    @property
    def flow(self) -> str:
        """The `flow` field of the target's executions."""
        return self.name if self.is_flow else f"capability:{self.name}"


class ExecutionSnapshot(NamedTuple):
    """An execution, and the open questions for which it waits: its own and its descendants'."""

    execution: http.Execution
    questions: tuple[http.Question, ...] = ()

    @property
    def has_ended(self) -> bool:
        return self.execution.status in http.ENDED

    @property
    def is_ended_or_blocked(self) -> bool:
        """Whether the execution has ended, or waits for an answer or an operator."""
        return self.has_ended or bool(self.questions) or self.execution.status == "needs_attention"

    def is_readable_by(self, principal: Principal) -> bool:
        return get_scope(principal).includes_execution(self.execution)

    def redact_for_principal(self, principal: Principal) -> ExecutionSnapshot:
        """Return what `principal` may read. Without access to the execution, that is only its roles' questions."""
        if self.is_readable_by(principal):
            return self
        scope = get_scope(principal)
        redacted_execution = self.execution.model_copy(update={"output": None, "error": None, "attention": None})
        return ExecutionSnapshot(
            redacted_execution,
            tuple(question for question in self.questions if scope.includes_question(question, question.roles)),
        )

    def get_open_question(self, id: object) -> http.Question:
        """Return the open question with this id, or the only open question if `id` is None."""
        matches = [question for question in self.questions if id in (None, question.id)]
        if len(matches) == 1:
            return matches[0]
        open_ids = ", ".join(question.id for question in self.questions)
        if matches:
            raise InvalidPayload(f"Several questions are open, so name one as `question_id`: {open_ids}.")
        explanation = f"That question isn't open. Open now: {open_ids}." if open_ids else "No question is open."
        raise Conflict(f"Execution {self.execution.execution_id} can't accept this answer. {explanation}")
