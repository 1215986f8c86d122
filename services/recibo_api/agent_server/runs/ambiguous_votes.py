"""Prevents a `command.resume` without an interrupt id from voting on an approval that its sender has not seen.

A retried request, or one from an outdated page, is identical to one from a current page. Such a vote is therefore
accepted only if the thread has had no other interrupt that the sender could be answering.
"""

from recibo_api.agent_server.interrupts import is_answer_map
from recibo_api.agent_server.runs.models import RunRequest
from recibo_api.agent_server.threads.resolver import Thread
from recibo_contracts import http
from recibo_contracts.errors import Conflict
from recibo_contracts.turn_options import BREAKPOINT_CALL_NAME
from recibo_platform.database import queries
from recibo_platform.database.query import Session


async def reject_ambiguous_vote(session: Session, thread: Thread, request: RunRequest, question: http.Question) -> None:
    """Raise `Conflict` if `question` is an approval, and `request` may have been sent for another interrupt."""
    if question.kind != "approval" or is_answer_map(request.command and request.command.resume):
        return
    rows = await queries.runs.list_thread_questions(
        session, conversation_id=thread.conversation_id, excluded_name=BREAKPOINT_CALL_NAME
    )
    checkpoint_id = request.root_checkpoint_id
    call_ids = {row.call_id for row in rows if checkpoint_id and row.checkpoint_id == checkpoint_id}
    if question.id in call_ids:
        is_ambiguous = len(call_ids) > 1
    else:
        # A thread has another conversation id if a deleted thread had its id, and a page may still display that one.
        is_ambiguous = len(rows) > 1 or thread.caller_conversation_id != thread.thread_id
    if is_ambiguous:
        raise Conflict(
            "This `command.resume` has no interrupt id, and may answer an earlier interrupt of this thread, so it was "
            f"not applied to the approval of '{question.name}'. Review the thread's current interrupt, and send "
            '{"resume": {INTERRUPT_ID: ANSWER}} with its `id`, or answer it in the console.'
        )
