"""Client construction and API queries that several commands share."""

import contextlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from recibo.client import Client
from recibo.errors import ApiError
from recibo_contracts.errors import Conflict, NotFound
from recibo_contracts.ids import get_execution_id, suggest_name
lazy from recibo_cli.rendering.next_steps import NextStep, build_call_step, build_execution_step, build_question_step
lazy from recibo_cli.rendering.text import escape_text
lazy from recibo_contracts.http import CallRecord, CapabilityStatus, Execution, Page, Question, Selection
lazy from recibo_contracts.http.debugging import Diagnostics

DEFAULT_RETRY_SECONDS = 3
FOLLOW_RETRY_SECONDS = 30
"""The retry timeout of commands that follow executions. It exceeds the duration of an API restart."""


@contextmanager
def open_client(retry_seconds: float = DEFAULT_RETRY_SECONDS) -> Iterator[Client]:
    """Yield a client that retries for `retry_seconds`, and escape control characters in its `ApiError` messages."""
    try:
        with Client(retry_for=retry_seconds) as client:
            yield client
    except ApiError as error:  # The API's message may quote user input.
        raise error.with_message(escape_text(str(error))) from None


def iterate_all_items[T](fetch_page: Callable[[str | None], Page[T]]) -> Iterator[T]:
    page = fetch_page(None)
    yield from page.items
    while page.next:
        page = fetch_page(page.next)
        yield from page.items


def fetch_all_pages[T](fetch_page: Callable[[str | None], Page[T]]) -> list[T]:
    return list(iterate_all_items(fetch_page))


def list_matching_executions(
    client: Client, selection: Selection | None, limit: int, cursor: str | None = None
) -> Page[Execution]:
    return client.executions(**dict(selection or Selection()), limit=limit, cursor=cursor)


def raise_if_unknown_flow(client: Client, flow: str | None) -> None:
    """Raise `NotFound` if `flow` is set and the API does not list it.

    Call this only after a query has matched nothing, because a removed flow may still have executions.
    """
    if flow and flow not in (flow_names := [item.name for item in client.flows().items]):
        raise NotFound(f"Nothing matches, and there is no flow '{escape_text(flow)}'. {suggest_name(flow, flow_names)}")


def list_calls(client: Client, execution_id: str) -> list[CallRecord]:
    return fetch_all_pages(lambda cursor: client.calls(execution_id, cursor=cursor))


def list_open_questions(client: Client, execution_id: str) -> list[Question]:
    return fetch_all_pages(lambda cursor: client.questions(execution_id=execution_id, cursor=cursor))


def is_execution_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{28}", text) is not None


def is_call_id(target_id: str) -> bool:
    return target_id.startswith(f"{get_execution_id(target_id)}-")


def find_open_question(client: Client, target_id: str) -> Question | None:
    """Return the open question with the ID `target_id`, or the only open question of the execution with that ID.

    Return None for a closed question. The caller still sends its request, so that the API reports the reason.
    """
    if is_call_id(target_id):
        return next(
            (item for item in list_open_questions(client, get_execution_id(target_id)) if item.id == target_id), None
        )
    questions = list_open_questions(client, target_id)
    if not questions:
        raise NotFound(f"Execution {target_id} is {client.execution(target_id).status}, and has no open question.")
    if len(questions) > 1:
        raise Conflict(
            f"Execution {target_id} has {len(questions)} open questions. `recibo show {target_id}` lists their ids."
        )
    return questions[0]


def _fetch_capabilities(client: Client) -> list[CapabilityStatus] | None:
    """Return None if the token is limited to a tenant or to flows, and so may not read the workspace's totals."""
    try:
        return client.capabilities().items
    except ApiError as error:
        if error.status != 403:
            raise
        return None


@contextlib.contextmanager
def suppress_forbidden() -> Iterator[None]:
    """Skip the rest of a block whose request needs a role that the caller lacks."""
    try:
        yield
    except ApiError as error:
        if error.status != 403:
            raise


def fetch_diagnostics(client: Client, execution: Execution) -> Diagnostics | None:
    """Return None if the diagnostics have nothing to show for `execution`, or if the caller may not read them."""
    with suppress_forbidden():
        diagnostics = client.get_diagnostics(execution.execution_id)
        is_blocked = execution.attention and execution.attention.reason == "forked"
        if execution.status == "failed" or is_blocked or diagnostics.fork or diagnostics.handled_errors:
            return diagnostics
    return None


def collect_next_steps(
    client: Client, execution: Execution, questions: list[Question], calls: list[CallRecord]
) -> list[NextStep]:
    capabilities = _fetch_capabilities(client) if any(call.waits_for == "worker" for call in calls) else []
    diagnostics = fetch_diagnostics(client, execution) if execution.status == "failed" else None
    steps = [build_execution_step(execution, diagnostics), *(build_call_step(call, capabilities) for call in calls)]
    return [*dict.fromkeys(filter(None, steps)), *map(build_question_step, questions)]
