"""Renders an execution's events, one per line."""

from datetime import date

from rich.table import Table
from rich.text import Text

from recibo_cli.rendering.text import TerminalConsole, format_principal, render_text
from recibo_contracts.events import Event, EventType

# Maps each event type to its symbol, the symbol's style and the default description.
EVENT_FORMATS: dict[EventType, tuple[str, str, str]] = {
    "execution.accepted": ("•", "dim", "accepted"),
    "execution.started": ("•", "dim", "started"),
    "execution.resumed": ("•", "dim", "resumed"),
    "execution.parked": ("•", "dim", "parked"),
    "execution.taken_over": ("↻", "magenta", "taken over by another orchestrator"),
    "execution.needs_attention": ("!", "red", "needs attention"),
    "execution.retried": ("↻", "magenta", "retried"),
    "execution.signalled": ("•", "cyan", "signalled"),
    "execution.moved": ("↻", "magenta", "moved"),
    "execution.forked": ("↻", "magenta", "forked"),
    "execution.undone": ("↩", "green", "undo finished"),
    "execution.completed": ("✓", "green", "completed"),
    "execution.failed": ("✗", "red", "failed"),
    "execution.cancelled": ("✗", "yellow", "cancelled"),
    "call.opened": ("→", "cyan", "opened"),
    "call.started": ("•", "cyan", "started"),
    "call.progress": ("…", "dim", "progress"),
    "call.attempt_ended": ("!", "yellow", "ended"),
    "call.in_doubt": ("!", "red", "in doubt"),
    "call.resolved": ("•", "cyan", "resolved"),
    "call.alert": ("!", "red", "alert"),
    "call.reopened": ("↻", "magenta", "reopened"),
    "call.key_released": ("•", "cyan", "business key released"),
    "call.completed": ("✓", "green", "completed"),
    "call.failed": ("✗", "red", "failed"),
    "call.cancelled": ("✗", "yellow", "cancelled"),
    "schedule.skipped": ("!", "yellow", "skipped"),
    "audit.tree_head": ("•", "dim", "tree head signed"),
    "question.opened": ("?", "yellow", "waits for a person"),
    "question.voted": ("•", "green", "approved"),
    "question.escalated": ("!", "yellow", "escalated"),
    "question.answered": ("✓", "green", "answered"),
}
OUTCOME_LABELS = {
    "not_applied": "not applied",
    "unknown": "ended with an unknown outcome",
    "not_found": "found nothing",
}


def format_outcome(outcome: str) -> str:
    return OUTCOME_LABELS.get(outcome, outcome)


def format_tool_call(tool_name: str, tool_call_id: str | None) -> str:
    return f"{tool_name} ({tool_call_id})" if tool_call_id else tool_name


class TimelinePrinter:
    def __init__(self, console: TerminalConsole) -> None:
        self._console = console
        self._last_date: date | None = None
        self._delegation_names: dict[str | None, str] = {}
        """By call id, the name of each delegation that has had an event."""
        self._suspended_call_ids: set[str | None] = set()

    def print_event(self, event: Event) -> None:
        local_time = event.at.astimezone()
        if self._last_date not in (None, local_time.date()):
            self._console.print_indented(render_text(f"{local_time:%Y-%m-%d}", "dim"))
        self._last_date = local_time.date()
        symbol, style = ("✗", "red") if event.detail.get("approved") is False else EVENT_FORMATS[event.type][:2]
        if _is_suspension(event):
            symbol, style = "…", "cyan"
        subject = str(event.detail.get("name", "call")) if event.call_id else "execution"
        description = self._describe_nested_event(event) or _describe_event(event)
        row = Table.grid(padding=(0, 1))
        row.add_column(no_wrap=True)
        row.add_column(overflow="fold")
        row.add_row(
            Text.assemble((f"{local_time:%H:%M:%S}.{local_time.microsecond // 1000:03} ", "dim"), (symbol, style)),
            Text.assemble(render_text(f"{subject:<13} ", "bold" if event.call_id else ""), render_text(description)),
        )
        self._console.print_indented(row)

    def _describe_nested_event(self, event: Event) -> str | None:
        """Describe a specialist's request, suspension or resumption. Return None for any other event."""
        detail = event.detail
        if detail.get("kind") == "delegation":
            self._delegation_names[event.call_id] = detail["name"]
        if _is_suspension(event):
            self._suspended_call_ids.add(event.call_id)
            return str(detail["message"])
        if event.type == "call.started" and event.call_id in self._suspended_call_ids:
            self._suspended_call_ids.remove(event.call_id)
            return f"attempt {detail.get('attempt')} resumed"
        if event.type == "call.opened" and (parent_call_id := detail.get("parent_call_id")):
            description = f"{detail['kind']} requested by {self._delegation_names.get(parent_call_id, parent_call_id)}"
            if tool_name := detail.get("tool_name"):
                description += f" in the tool call {format_tool_call(tool_name, detail.get('tool_call_id'))}"
            return description
        return None


def _is_suspension(event: Event) -> bool:
    return event.type == "call.attempt_ended" and event.detail.get("category") == "suspended"


def _describe_event(event: Event) -> str:
    detail, description = event.detail, EVENT_FORMATS[event.type][2]
    attempt_kind = "lookup" if detail.get("lookup") else "attempt"
    match event.type:
        case "call.progress":
            return str(detail.get("message", ""))
        case "call.opened" if "undoes" in detail:
            description = "undo opened"
        case "call.started" if "child" in detail:
            description = f"child {detail['child']} started"
        case "execution.retried" if reused := detail.get("reused"):
            description = f"retried, reusing the result of {', '.join(reused)},"
        case "execution.retried" if released := detail.get("released"):
            description = f"retried, releasing {', '.join(released)},"
        case "execution.moved":
            description = f"moved to version {detail.get('version')}"
        case "execution.forked":
            description = f"forked as {detail.get('fork')}" + (
                ", repeating effects," if detail.get("repeat_effects") else ""
            )
        case "schedule.skipped":
            description = f"schedule '{detail['schedule']}' skipped {detail['count']} from {detail['scheduled_for']}"
        case "question.escalated":
            description = f"escalated: {' or '.join(detail.get('roles', ()))} may answer"
        case "call.opened":
            description = f"{detail.get('kind', 'call')} opened"
        case "call.started":
            description = "lookup started" if detail.get("lookup") else f"attempt {detail.get('attempt')} started"
        case "call.attempt_ended":
            description = f"{attempt_kind} {format_outcome(detail.get('outcome', description))}"
        case "call.resolved":
            description = f"resolved as {format_outcome(detail.get('outcome', ''))}"
        case "execution.signalled" if "name" in detail:
            description = f"signalled '{detail['name']}'"
        case "question.answered" if "approved" in detail:
            description = "approved" if detail["approved"] else "rejected"
    if edited := detail.get("edited"):
        description = f"{', '.join(edited)} edited and {description}"
    if principal := detail.get("by"):
        description += f" by {format_principal(principal, detail.get('via'))}"
    if detail.get("needed", 1) > 1:
        description += f", {detail['votes']} of {detail['needed']}"
    if message := detail.get("message") or detail.get("comment"):
        description += f": {message}"
    return description
