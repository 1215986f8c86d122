"""Renders steps, tracebacks, model exchanges and the origin of a fork."""

from collections.abc import Iterable
from typing import Any

lazy from rich.text import Text

lazy from recibo_cli.rendering.text import (
    TerminalConsole,
    escape_text,
    format_json,
    format_preview,
    format_timestamp,
    render_text,
)
lazy from recibo_contracts.http.debugging import (
    BlockedRequest,
    Diagnostics,
    ForkOrigin,
    ModelExchange,
    StateChange,
    Step,
    StepState,
)

_DISPOSITION_LABELS = {
    "inherited": "Inherited",
    "reused": "Reused",
    "applied": "Applied",
    "not_requested": "Not requested",
}


def print_steps(console: TerminalConsole, steps: Iterable[Step], *, full: bool = False) -> None:
    """Print each step's nodes and changes. Unless `full` is true, truncate long values."""
    for step in steps:
        console.print_indented(render_text(f"{step.number}  {_format_nodes(step)}", "bold"))
        for change in step.changes or ():
            console.print_indented(_render_lines(_format_change(change, full)), indent=5)


def print_step_state(console: TerminalConsole, step: StepState) -> None:
    print_steps(console, [step], full=True)
    console.print_heading("State after the step" if step.is_finished else "State before the unfinished step")
    console.print_indented(_render_lines(format_json(step.state)))


def _format_nodes(step: Step) -> str:
    names = (
        _format_node_name(name) + ("" if outcome == "completed" else f" ({outcome})")
        for name, outcome in step.nodes.items()
    )
    return ", ".join(names) or "(state update)"


def _format_node_name(name: str) -> str:
    """Replace the name that LangGraph generates for an error handler with the console's label."""
    if name == "__default_error_handler__":
        return "error handler"
    handled_node = name.removeprefix("__error_handler__")
    return name if handled_node == name else f"{handled_node}: error handler"


def _format_change(change: StateChange, full: bool) -> str:
    format_value = format_json if full else format_preview
    field, value = change.field or "state", format_value(change.value)
    if change.kind == "replaced":
        return f"{field}: {format_value(change.previous_value)} → {value}"
    return f"{field}: {value}" if change.kind == "added" else f"{field}: {change.kind} {value}"


def _render_lines(text: str) -> Text:
    return Text("\n".join(map(escape_text, text.split("\n"))), overflow="fold")


def print_traceback(console: TerminalConsole, title: str, traceback: str | None) -> None:
    if traceback:
        console.print_heading(title)
        console.print_indented(_render_lines(traceback))


def print_tracebacks(console: TerminalConsole, diagnostics: Diagnostics) -> None:
    for error in diagnostics.handled_errors:
        print_traceback(console, f"Handled exception of the node '{error.node}' in step {error.step}", error.traceback)
    for call in diagnostics.call_tracebacks:
        print_traceback(console, f"Traceback of the handler of '{call.name}'", call.traceback)
    node = diagnostics.failed_node and _format_node_name(diagnostics.failed_node)
    print_traceback(console, f"Traceback of the node '{node}'" if node else "Traceback", diagnostics.traceback)


def print_fork_origin(console: TerminalConsole, fork: ForkOrigin) -> None:
    effects: dict[str, list[str]] = {}
    for group in fork.effects:
        name = group.name if group.count == 1 else f"{group.name} ({group.count:,})"
        effects.setdefault(_DISPOSITION_LABELS[group.disposition], []).append(name)
    console.print_heading("Fork")
    console.print_fields(
        {
            "Forked": format_timestamp(fork.forked_at) + (f" by {fork.forked_by}" if fork.forked_by else ""),
            "First step": None
            if fork.step is None
            else f"{fork.step}: {', '.join(map(_format_node_name, fork.nodes))}",
            "Changed": "the input" if fork.has_changed_input else ", ".join(fork.changed_fields),
            "Effects": "applied again" if fork.repeat_effects else "reused if recorded",
            **{label: ", ".join(names) for label, names in effects.items()},
        }
    )


def print_blocked_request(console: TerminalConsole, request: BlockedRequest | None) -> None:
    if request is None:
        console.print_heading("Blocked request")
        console.print_indented(Text("Its input is not stored, because it exceeds 100 kB or a specialist requested it."))
        return
    console.print_heading(f"Input of the blocked request for '{request.name}'")
    console.print_indented(_render_lines(format_json(request.input)))


def print_model_exchanges(console: TerminalConsole, exchanges: Iterable[ModelExchange]) -> None:
    for exchange in exchanges:
        for title, messages in (("Prompt", exchange.prompt), ("Response", exchange.response)):
            if messages:
                console.print_heading(f"{title} of model request {exchange.index + 1}")
            for message in messages or ():
                content = "\n".join(map(_format_part, message["parts"]))
                console.print_indented(_render_lines(f"{message['role']}: {content}"))


def _format_part(part: dict[str, Any]) -> str:
    return str(part.get("content")) if part.get("type") == "text" else format_json(part)
