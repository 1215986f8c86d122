"""The CLI prints an attention's actions, or its `next_step` if it has none."""

from recibo_cli.rendering.next_steps import build_execution_step, print_next_step
from recibo_cli.rendering.text import TerminalConsole
from recibo_contracts.http import Action, Attention, Execution
from recibo_orchestrator.failures import build_crash_attention


def render_lines(attention: Attention) -> list[str]:
    step = build_execution_step(Execution.model_construct(attention=attention))
    assert step
    console = TerminalConsole()
    with console.capture() as capture:
        print_next_step(console, step)
    return [line.strip() for line in capture.get().splitlines()[3:]]


def test_each_command_is_printed_on_its_own_line() -> None:
    actions = [
        Action(description="Keep the graph"),
        Action(command="recibo move 1"),
        Action(description="To end it", command="recibo cancel 1", consequence="Its effects are undone."),
    ]
    attention = Attention.from_actions(reason="no_host", message="Stopped.", actions=actions)
    assert (
        attention.next_step == "Keep the graph, or: recibo move 1. To end it: recibo cancel 1. Its effects are undone."
    )
    assert render_lines(attention) == [
        "Keep the graph",
        "Or:",
        "recibo move 1",
        "To end it:",
        "recibo cancel 1",
        "Its effects are undone.",
    ]


def test_an_attention_stored_without_actions_prints_its_next_step() -> None:
    stored_json = '{"reason": "crashing", "message": "Stopped.", "next_step": "recibo retry 1", "calls": []}'
    assert render_lines(Attention.model_validate_json(stored_json)) == ["recibo retry 1"]


def test_a_crashing_execution_is_to_be_fixed_before_its_retry() -> None:
    *description_lines, command = render_lines(build_crash_attention("1", "Stopped."))
    assert " ".join(description_lines).startswith("Fix the cause first. The orchestrator's log has the stack trace")
    assert command == "recibo retry 1"
