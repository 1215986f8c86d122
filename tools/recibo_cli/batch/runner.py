"""Runs a batch: reads its file, starts and follows its executions, and prints a summary."""

from collections import Counter
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from recibo.errors import ApiError
from recibo_cli.api_client.queries import FOLLOW_RETRY_SECONDS, open_client
from recibo_cli.batch.execution_starter import start_executions
from recibo_cli.batch.items import BatchItem, read_batch
from recibo_cli.batch.status_poller import is_in_progress, poll_until_finished
from recibo_cli.rendering.output import ATTENTION_EXIT_CODE, INTERRUPTED_EXIT_CODE, print_error, print_json
from recibo_cli.rendering.text import TerminalConsole, escape_text, format_count, render_text

MAX_DISPLAYED_RANGES = 8
MAX_DISPLAYED_ERRORS = 20
OUTCOME_LABELS = {
    "started": "Started",
    "already_started": "Already started",
    "refused": "Refused",
    None: "No response",
}
RESUME_MESSAGE = "Run the same command to resume: no line starts twice."


def run_batch(
    flow: str, file: str, batch_name: str | None, options: dict[str, Any], *, wait: bool, as_json: bool
) -> int:
    """Start an execution of `flow` for each line of `file`, print a summary, and return the exit code."""
    items, console, exit_code = read_batch(file, batch_name), TerminalConsole(stderr=as_json), None
    if not items:
        console.print(render_text("The batch has no lines, so there is nothing to start.", "yellow"))
    try:
        try:
            with _create_progress_bar() as progress_bar:
                task = progress_bar.add_task("Starting", total=len(items), note="")
                start_executions(flow, items, options, lambda: progress_bar.advance(task))
        finally:
            if any(item.outcome for item in items):
                _print_start_outcomes(console, items)
        if wait:
            _follow_executions(flow, [item for item in items if item.execution_id])
            _print_final_statuses(console, items)
    except KeyboardInterrupt:
        TerminalConsole(stderr=True).print(render_text(f"Started executions keep running. {RESUME_MESSAGE}", "yellow"))
        exit_code = INTERRUPTED_EXIT_CODE
    except ApiError as error:
        print_error(escape_text(str(error)) + (f" {RESUME_MESSAGE}" if any(item.outcome for item in items) else ""))
        exit_code = 1
    if as_json:
        print_json(_build_json_report(items))
    return exit_code or _compute_exit_code(items, wait)


def _create_progress_bar() -> Progress:
    console, note = TerminalConsole(stderr=True), TextColumn("{task.fields[note]}", style="dim")
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), note)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def _follow_executions(flow: str, items: list[BatchItem]) -> None:
    with open_client(FOLLOW_RETRY_SECONDS) as client, _create_progress_bar() as progress_bar:
        task = progress_bar.add_task("Running", total=len(items), note="")

        def update_progress() -> None:
            note = ", ".join(f"{count:,} {status}" for status, count in _count_statuses(items).items())
            progress_bar.update(task, completed=len(items) - sum(map(is_in_progress, items)), note=note)

        poll_until_finished(client, flow, items, update_progress)


def _count_statuses(items: list[BatchItem]) -> dict[str, int]:
    return dict(sorted(Counter(item.status for item in items if item.status).items()))


def _print_start_outcomes(console: TerminalConsole, items: list[BatchItem]) -> None:
    for outcome, label in OUTCOME_LABELS.items():
        if (matching_items := [item for item in items if item.outcome == outcome]) or outcome:
            console.print(render_text(f"{label}: {_format_item_count(matching_items)}"))
    _print_errors(
        console, [f"line {item.line_number}: {item.rejection_reason}" for item in items if item.rejection_reason]
    )
    if conflicting_items := [item for item in items if item.has_different_options]:
        console.print(
            render_text(
                f"Already started with other options, which they keep: {_format_item_count(conflicting_items)}",
                "yellow",
            )
        )


def _print_final_statuses(console: TerminalConsole, items: list[BatchItem]) -> None:
    for status in _count_statuses(items):
        matching_items = [item for item in items if item.status == status]
        console.print(render_text(f"{status.replace('_', ' ').capitalize()}: {_format_item_count(matching_items)}"))
        failed_items = [item for item in matching_items if item.error_message]
        _print_errors(
            console, [f"line {item.line_number}, {item.execution_id}: {item.error_message}" for item in failed_items]
        )


def _print_errors(console: TerminalConsole, messages: list[str]) -> None:
    for message in messages[:MAX_DISPLAYED_ERRORS]:
        console.print_indented(render_text(message))
    if len(messages) > MAX_DISPLAYED_ERRORS:
        console.print_indented(
            render_text(
                f"… {format_count(len(messages) - MAX_DISPLAYED_ERRORS, 'other')}; --json lists them all", "dim"
            )
        )


def _format_item_count(items: list[BatchItem]) -> str:
    """Format the count and the line numbers of `items`, as in `5 (lines 1-4, 9)`."""
    ranges: list[list[int]] = []
    for item in items:
        if ranges and ranges[-1][1] == item.line_number - 1:
            ranges[-1][1] = item.line_number
        else:
            ranges.append([item.line_number, item.line_number])
    range_labels = [str(first) if first == last else f"{first}-{last}" for first, last in ranges[:MAX_DISPLAYED_RANGES]]
    ranges_text = ", ".join(range_labels + ["…"] * (len(ranges) > MAX_DISPLAYED_RANGES))
    return f"{len(items):,} ({'line' if len(items) == 1 else 'lines'} {ranges_text})" if items else "0"


def _build_json_report(items: list[BatchItem]) -> dict[str, Any]:
    outcomes: Counter[str | None] = Counter(item.outcome for item in items)
    return {
        **{outcome: outcomes[outcome] for outcome in OUTCOME_LABELS if outcome},
        "statuses": _count_statuses(items),
        "lines": [
            {
                "line": item.line_number,
                "outcome": item.outcome,
                "execution_id": item.execution_id,
                "status": item.status,
                "problem": item.rejection_reason or item.error_message,
            }
            for item in items
        ],
    }


def _compute_exit_code(items: list[BatchItem], wait: bool) -> int:
    statuses = _count_statuses(items).keys() if wait else set()
    if any(item.rejection_reason for item in items) or statuses - {"completed", "needs_attention"}:
        return 1
    return ATTENTION_EXIT_CODE if "needs_attention" in statuses else 0
