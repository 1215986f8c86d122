"""Renders the tables and lists that commands print."""

from collections.abc import Callable, Iterable, Sequence

lazy from rich.text import Text

from recibo_cli.rendering.output import print_json
lazy from recibo_cli.rendering.model_requests import format_usd
lazy from recibo_cli.rendering.next_steps import build_question_step, get_delayed_start, print_next_step
lazy from recibo_cli.rendering.text import TerminalConsole, format_elapsed, format_timestamp, render_status, render_text
lazy from recibo_contracts.http import (
    CapabilityStatus,
    Checkpoint,
    Execution,
    Flow,
    Hold,
    Page,
    Question,
    ScheduleStatus,
    SetAside,
)
lazy from recibo_contracts.http.search import CallSummary, Cost, CostGroup
lazy from recibo_contracts.http.summaries import Period

_MAX_NOTE_MESSAGE_CHARS = 80


def print_page[T](
    page: Page[T], print_items: Callable[[TerminalConsole, list[T]], None], plural_noun: str, as_json: bool
) -> None:
    if as_json:
        print_json(page.model_dump(mode="json"))
    elif not page.items:
        TerminalConsole().print(f"No {plural_noun}.")
    else:
        print_items(TerminalConsole(), page.items)
        if page.next:
            TerminalConsole(stderr=True).print_unwrapped(
                render_text(f"For the next page, add --cursor {page.next}", "dim")
            )


def print_questions(console: TerminalConsole, questions: list[Question]) -> None:
    for question in questions:
        print_next_step(console, build_question_step(question))
        origin_text = (
            f"Asked {format_elapsed(question.opened_at)} ago, in an execution started by {question.requested_by}."
        )
        console.print_indented(render_text(origin_text, "dim"))


def print_executions(console: TerminalConsole, executions: list[Execution]) -> None:
    def build_row(execution: Execution) -> list[Text | str]:
        duration = format_elapsed(execution.created_at, execution.ended_at) if execution.ended_at else ""
        return [
            execution.execution_id,
            execution.flow,
            render_status(execution.status),
            execution.version or "",
            format_elapsed(execution.created_at),
            duration,
            _format_note(execution),
        ]

    print_table(console, ("EXECUTION", "FLOW", "STATUS", "VERSION", "AGE", "TOOK", "NOTE"), map(build_row, executions))


def _format_note(execution: Execution) -> str:
    if execution.attention:
        return execution.attention.reason
    if execution.waits:
        return ", ".join(f"{wait.name}: {wait.reason}" for wait in execution.waits)
    if execution.undo:
        return f"undo {execution.undo}"
    if start_at := get_delayed_start(execution):
        return f"starts {format_timestamp(start_at)}"
    if not (error := execution.error) or error.category == execution.status:
        return ""
    message = " ".join(error.message.split())
    return f"{error.category}: {message[:_MAX_NOTE_MESSAGE_CHARS]}{'…' * (len(message) > _MAX_NOTE_MESSAGE_CHARS)}"


def print_conversations(console: TerminalConsole, latest_turns: list[Execution]) -> None:
    def build_row(turn: Execution) -> list[Text | str]:
        status, age = render_status(turn.status), format_elapsed(turn.created_at)
        return [turn.conversation_id, turn.tenant or "", turn.flow, turn.execution_id, status, age]

    print_table(console, ("CONVERSATION", "TENANT", "FLOW", "LATEST", "STATUS", "AGE"), map(build_row, latest_turns))


def print_capabilities(console: TerminalConsole, capabilities: list[CapabilityStatus]) -> None:
    rows = ([item.name, item.kind, f"{item.workers}", f"{item.queued:,}", f"{item.running:,}"] for item in capabilities)
    print_table(console, ("CAPABILITY", "KIND", "WORKERS", "QUEUED", "RUNNING"), rows)


def print_periods(periods: Sequence[Period]) -> None:
    def build_row(period: Period) -> list[Text | str]:
        counts = (f"{count:,}" for count in (period.completed, period.failed, period.queued, period.workers))
        note = {None: "no samples", 0: "outage"}.get(period.min_workers, "")
        return [format_timestamp(period.at), *counts, note]

    headings = ("FROM", "COMPLETED", "FAILED", "QUEUED", "WORKERS", "NOTE")
    print_table(TerminalConsole(), headings, map(build_row, periods))


def print_call_summaries(console: TerminalConsole, calls: list[CallSummary]) -> None:
    def build_row(call: CallSummary) -> list[Text | str]:
        opened_at = format_timestamp(call.opened_at)
        state = render_status(call.state) + (f": {call.waits_for}" if call.waits_for else "")
        return [call.id, call.flow, call.name, state, opened_at, ", ".join(call.approvers)]

    print_table(console, ("CALL", "FLOW", "NAME", "STATE", "OPENED", "APPROVERS"), map(build_row, calls))


def print_cost_groups(grouping: str, groups: list[CostGroup]) -> None:
    """Print the most expensive group first, or days in their order, and then the total."""
    sorted_groups = groups if grouping == "day" else sorted(groups, key=lambda group: group.usd, reverse=True)
    sums = {name: sum(getattr(group, name) for group in groups) for name in Cost.model_fields}
    rows = (
        [
            group.key or "(none)",
            f"{group.request_count:,}",
            f"{group.input_tokens:,}",
            f"{group.output_tokens:,}",
            format_usd(group.usd) + (f" + {group.unpriced_count:,} of unknown cost" if group.unpriced_count else ""),
        ]
        for group in (*sorted_groups, CostGroup(key="(total)", **sums))
    )
    heading = grouping.removeprefix("label:").upper()
    print_table(TerminalConsole(), (heading, "REQUESTS", "INPUT TOKENS", "OUTPUT TOKENS", "COST"), rows)


def print_flows(console: TerminalConsole, flows: list[Flow]) -> None:
    rows: list[list[Text | str]] = []
    for flow in flows:
        for version in flow.versions:
            state = (
                "current"
                if version.current
                else "draining"
                if version.orchestrators
                else render_text("not served", "bold red")
            )
            rows.append(
                [
                    flow.name,
                    version.version,
                    version.fingerprint[:8],
                    state,
                    str(version.orchestrators),
                    f"{version.unfinished:,}",
                ]
            )
        if not flow.versions:
            rows.append([flow.name, "", "", render_text("never loaded", "yellow"), "0", "0"])
    print_table(console, ("FLOW", "VERSION", "GRAPH", "STATE", "ORCHESTRATORS", "UNFINISHED"), rows)


def format_next_firing(schedule: ScheduleStatus) -> str:
    return "paused" if schedule.paused else format_timestamp(schedule.next_at) if schedule.next_at else "never"


def print_schedules(console: TerminalConsole, schedules: list[ScheduleStatus]) -> None:
    rows = (
        [
            schedule.name,
            schedule.flow,
            f"{schedule.cron} ({schedule.timezone})",
            schedule.overlap,
            format_next_firing(schedule),
            schedule.last_execution_id or "",
            f"{schedule.skipped_count}, last {format_timestamp(schedule.last_skipped_at)}"
            if schedule.last_skipped_at
            else "",
        ]
        for schedule in schedules
    )
    print_table(console, ("SCHEDULE", "FLOW", "CRON", "OVERLAP", "NEXT", "LAST", "SKIPPED"), rows)


def print_holds(console: TerminalConsole, holds: list[Hold]) -> None:
    rows = (
        [
            hold.name,
            hold.tenant or "",
            hold.execution_id or " ".join(f"{name}={value}" for name, value in hold.labels.items()),
            hold.placed_by,
            format_timestamp(hold.placed_at),
        ]
        for hold in holds
    )
    print_table(console, ("HOLD", "TENANT", "SELECTS", "PLACED BY", "PLACED"), rows)


def print_checkpoints(console: TerminalConsole, checkpoints: list[Checkpoint]) -> None:
    rows = (
        [
            checkpoint.id,
            str(checkpoint.step),
            format_timestamp(checkpoint.at),
            ", ".join(checkpoint.next) or "(the end)",
        ]
        for checkpoint in checkpoints
    )
    print_table(console, ("CHECKPOINT", "STEP", "AT", "RUNS NEXT"), rows)


def print_table(console: TerminalConsole, headings: Sequence[str], rows: Iterable[Sequence[Text | str]]) -> None:
    """Print aligned columns. Rows are never truncated or wrapped, because they contain IDs that users copy."""
    lines = [[render_text(heading, "dim") for heading in headings]]
    lines += [[render_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    for cells in lines:
        line = Text("  ").join(cell + " " * (width - cell.cell_len) for cell, width in zip(cells, widths, strict=True))
        line.rstrip()
        console.print_unwrapped(line)


def print_dead_letters(console: TerminalConsole, messages: list[SetAside]) -> None:
    for message in messages:
        console.print(render_text(f"{message.id}  {format_timestamp(message.at)}", "bold"))
        console.print_fields({"Subject": message.subject, "Reason": message.reason, "Sample": message.sample})
