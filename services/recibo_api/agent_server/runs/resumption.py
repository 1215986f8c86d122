"""Answers an execution's questions with the value of `command.resume`. The ledger decides whether each is accepted."""

from typing import Any, NamedTuple

from recibo_api.agent_server.interrupts import compute_interrupt_id, convert_answer, is_answer_map
from recibo_api.auth.interrupt_access import add_interrupt_roles
from recibo_api.auth.project_user import ProjectUser
from recibo_api.dependencies import ApiDependencies
from recibo_api.operations.input_validation import INPUT_CODEC
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Conflict, InvalidPayload
from recibo_contracts.run_config import StreamOptions
from recibo_contracts.serialization.exact_json import encode_exactly, parse_json
from recibo_contracts.turn_options import BREAKPOINT_CALL_NAME
from recibo_platform.database import queries


class Answer(NamedTuple):
    question: http.Question
    value: Any


def match_answers(questions: list[http.Question], resume: Any, *, is_strict: bool) -> list[Answer]:
    """Pair `resume`, which is one value or a mapping from interrupt ids to values, with the open `questions`."""
    if not questions:
        raise Conflict("The thread has no interrupt that waits for `command.resume`.")
    if resume is None and (breakpoints := [item for item in questions if item.name == BREAKPOINT_CALL_NAME]):
        return [Answer(question, True) for question in breakpoints]
    if not is_answer_map(resume):
        if len(questions) > 1:
            raise InvalidPayload(
                f"The thread has {len(questions)} interrupts, so `command.resume` must map their ids to their answers."
            )
        return [Answer(questions[0], convert_answer(questions[0], resume, is_addressed=False))]
    questions_by_id = {compute_interrupt_id(question): question for question in questions}
    unknown_ids = [id for id in resume if id not in questions_by_id]
    if unknown_ids and (is_strict or len(unknown_ids) == len(resume)):
        raise Conflict(
            f"UnknownInterruptError: the interrupt {unknown_ids[0]} is not waiting. It was answered, has expired, or "
            "its input was edited. Read the thread's interrupts again."
        )
    return [
        Answer(question, convert_answer(question, resume[id], is_addressed=True))
        for id, question in questions_by_id.items()
        if id in resume
    ]


async def record_answer(dependencies: ApiDependencies, principal: Principal, answer: Answer) -> None:
    question = answer.question
    if isinstance(principal, ProjectUser):  # Its handlers may share a thread, whose run is then another user's.
        principal = add_interrupt_roles(principal, question.kind, question.name, question.roles)
        principal = principal.model_copy(update={"reviewer_roles": principal.roles})
    await dependencies.decision_service.answer_question(question.id, answer.value, principal)


async def set_stream_options(dependencies: ApiDependencies, execution_id: str, options: StreamOptions | None) -> None:
    """Store the stream modes of the execution's next attempts. The rest of its config never changes."""
    for row in await queries.runs.get_context(dependencies.database, execution_id=execution_id):
        context = parse_json(row.context or b"{}")
        config, stream = context.get("config") or {}, options and options.model_dump(mode="json")
        if config.get("stream") != stream:
            data = encode_exactly(context | {"config": config | {"stream": stream}}, INPUT_CODEC.encode)
            await queries.runs.update_context(dependencies.database, execution_id=execution_id, context=data)
