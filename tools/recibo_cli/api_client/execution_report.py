"""Fetches and prints the reports of `recibo show`."""

lazy from rich.text import Text

from recibo.client import Client
from recibo.errors import ApiError
from recibo_cli.api_client.queries import (
    collect_next_steps,
    fetch_all_pages,
    fetch_diagnostics,
    list_calls,
    list_open_questions,
    suppress_forbidden,
)
from recibo_cli.rendering.output import print_json
lazy from recibo_cli.rendering.debugging import (
    print_blocked_request,
    print_fork_origin,
    print_model_exchanges,
    print_step_state,
    print_steps,
    print_traceback,
    print_tracebacks,
)
lazy from recibo_cli.rendering.model_requests import format_cost
lazy from recibo_cli.rendering.next_steps import build_execution_step, print_next_step
lazy from recibo_cli.rendering.receipts import print_execution_summary, print_receipt, print_receipts
lazy from recibo_cli.rendering.text import TerminalConsole, format_json, render_text
lazy from recibo_cli.rendering.timeline import TimelinePrinter
lazy from recibo_contracts.http import Page
lazy from recibo_contracts.http.debugging import Step

MAX_DISPLAYED_STEPS = 10


def print_execution_report(client: Client, execution_id: str, as_json: bool) -> None:
    execution = client.execution(execution_id)
    events = list(client.events(execution_id, follow=False))
    calls, questions = list_calls(client, execution_id), list_open_questions(client, execution_id)
    diagnostics = fetch_diagnostics(client, execution)
    if as_json:
        print_json(
            execution.model_dump(mode="json")
            | {
                "calls": [call.model_dump(mode="json") for call in calls],
                "questions": [question.model_dump(mode="json") for question in questions],
                "events": [event.model_dump(mode="json") for event in events],
            }
            | ({"diagnostics": diagnostics.model_dump(mode="json")} if diagnostics else {})
        )
        return
    console = TerminalConsole()
    print_execution_summary(console, execution)
    if diagnostics and diagnostics.fork:
        print_fork_origin(console, diagnostics.fork)
    if diagnostics and execution.attention and execution.attention.reason == "forked":
        print_blocked_request(console, diagnostics.blocked_request)
    console.print_heading("Timeline")
    timeline = TimelinePrinter(console)
    for event in events:
        timeline.print_event(event)
    _print_latest_steps(console, client, execution_id)
    print_receipts(console, calls)
    if diagnostics:
        print_tracebacks(console, diagnostics)
    if any(call.child_id for call in calls) and (cost := client.get_execution_cost(execution_id)).request_count:
        console.print_heading("Models, including the children's")
        console.print_indented(Text(format_cost(cost)))
    if execution.status == "completed":
        console.print_heading("Output")
        console.print_indented(Text(format_json(execution.output), overflow="fold"))
    for step in collect_next_steps(client, execution, questions, calls):
        print_next_step(console, step)


def _print_latest_steps(console: TerminalConsole, client: Client, execution_id: str) -> None:
    try:
        page = client.list_steps(execution_id, limit=MAX_DISPLAYED_STEPS)
    except ApiError as error:  # An unreadable checkpoint must not hide the receipts.
        console.print_heading("Steps")
        console.print_indented(render_text(str(error), "red"))
        return
    if page.items:
        console.print_heading("Steps")
        if page.next:
            console.print_indented(render_text(f"… earlier steps: recibo show {execution_id} --steps", "dim"))
        print_steps(console, reversed(page.items))


def print_steps_report(client: Client, execution_id: str, number: int | None, as_json: bool) -> None:
    """Print the state after the step `number` or, if that is None, the changes of every step."""
    if number is not None:
        step = client.get_step(execution_id, number)
        print_json(step.model_dump(mode="json")) if as_json else print_step_state(TerminalConsole(), step)
        return
    steps = fetch_all_pages(lambda cursor: client.list_steps(execution_id, limit=100, cursor=cursor))[::-1]
    if as_json:
        print_json(Page[Step](items=steps).model_dump(mode="json"))
    else:
        print_steps(TerminalConsole(), steps)


def print_call_report(client: Client, call_id: str, as_json: bool) -> None:
    call = client.call(call_id)
    traceback, exchanges = None, []
    with suppress_forbidden():
        if any(attempt.message for attempt in call.history):
            traceback = client.get_traceback(call_id).traceback
        if call.model_requests:
            exchanges = fetch_all_pages(lambda cursor: client.list_model_exchanges(call_id, cursor=cursor))
    if as_json:
        details = {"traceback": traceback, "model_exchanges": [item.model_dump(mode="json") for item in exchanges]}
        print_json(call.model_dump(mode="json") | {name: value for name, value in details.items() if value})
    else:
        print_receipt(console := TerminalConsole(), call, full=True)
        print_model_exchanges(console, exchanges)
        print_traceback(console, "Traceback of the handler", traceback)
        if call.state == "in_doubt" and (step := build_execution_step(client.execution(call.execution_id))):
            print_next_step(console, step)
