"""Follows an execution: prints its events as they occur, and the next step whenever it waits."""

import queue
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

import typer

from recibo.client import Client
from recibo_cli.api_client.queries import (
    FOLLOW_RETRY_SECONDS,
    collect_next_steps,
    list_calls,
    list_open_questions,
    open_client,
)
from recibo_cli.rendering.next_steps import NextStep, print_next_step
from recibo_cli.rendering.output import ATTENTION_EXIT_CODE, INTERRUPTED_EXIT_CODE, print_json
from recibo_cli.rendering.text import TerminalConsole, format_json, render_text
from recibo_cli.rendering.timeline import TimelinePrinter
from recibo_cli.rendering.token_stream import TokenStreamPrinter
from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.events import Event
from recibo_contracts.http import ENDED, Execution, Frame

MIN_POLL_INTERVAL_SECONDS = 0.5
MAX_POLL_INTERVAL_SECONDS = 8
QUESTION_POLL_INTERVAL_SECONDS = 0.05
"""The first poll interval after a question event. It is short, so that the next step is printed promptly."""


def follow_execution(execution_id: str, *, as_json: bool, frames: Iterator[Frame] | None = None) -> None:
    """Print progress to stderr and the output to stdout. Raise `typer.Exit` unless the execution completes.

    If `frames` is set, stdout receives the models' tokens, and the output only if the token stream is incomplete.
    """
    console, token_printer = TerminalConsole(stderr=True), TokenStreamPrinter(as_json)
    try:
        with open_client(FOLLOW_RETRY_SECONDS) as client:
            execution = ExecutionFollower(client, console, execution_id, token_printer).follow_events(frames)
    except KeyboardInterrupt:
        token_printer.end_line()
        commands = (f"recibo show {execution_id} --follow", f"recibo cancel {execution_id}")
        print_next_step(console, NextStep("The execution is still running", commands=commands))
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
    if as_json and frames is None:
        print_json(execution.model_dump(mode="json"))
    elif execution.status == "completed" and not (as_json or token_printer.is_output_complete):
        typer.echo(format_json(execution.output))
    if execution.status != "completed":
        raise typer.Exit(1 if is_finished(execution) else ATTENTION_EXIT_CODE)


def is_finished(execution: Execution) -> bool:
    return execution.status in ENDED and execution.undo != "running"


class ExecutionFollower:
    """Prints an execution's events, and polls its status while no event arrives.

    Polling is necessary because some waits, such as the wait for a missing worker, emit no event.
    """

    def __init__(
        self, client: Client, console: TerminalConsole, execution_id: str, token_printer: TokenStreamPrinter
    ) -> None:
        self._client = client
        self._token_printer = token_printer
        self._console = console
        self._execution_id = execution_id
        self._timeline = TimelinePrinter(console)
        self._events: queue.SimpleQueue[Event | Frame | Exception | None] = queue.SimpleQueue()
        self._printed_steps: set[NextStep] = set()

    def follow_events(self, frames: Iterator[Frame] | None) -> Execution:
        """Return the execution once it and its undo have ended, or once it needs attention."""
        threading.Thread(target=self._read_events, args=(frames or (),), daemon=True).start()
        status_message = render_text("Following. Ctrl-C leaves the execution running.", "dim")
        with self._console.status(status_message) if self._console.is_terminal and frames is None else nullcontext():
            initial_interval, idle_poll_count = MIN_POLL_INTERVAL_SECONDS, 0
            while True:
                poll_interval = compute_backoff_delay(
                    idle_poll_count, initial_seconds=initial_interval, max_seconds=MAX_POLL_INTERVAL_SECONDS
                )
                try:
                    event = self._events.get(timeout=poll_interval)
                except queue.Empty:
                    idle_poll_count += 1
                    execution = self._client.execution(self._execution_id)
                    if not is_finished(execution):  # A finished execution's last events are still in transit.
                        self._print_new_steps(execution)
                    if execution.status == "needs_attention":
                        return execution
                    continue
                if isinstance(event, Exception):
                    raise event
                if event is None:
                    execution = self._client.execution(self._execution_id)
                    self._print_new_steps(execution)
                    return execution
                initial_interval, idle_poll_count = MIN_POLL_INTERVAL_SECONDS, 0
                printable_events = self._token_printer.process_frame(event) if isinstance(event, Frame) else [event]
                for printable_event in printable_events:
                    self._timeline.print_event(printable_event)
                if printable_events and printable_events[-1].type.startswith("question."):
                    initial_interval = QUESTION_POLL_INTERVAL_SECONDS

    def _read_events(self, frames: Iterable[Frame]) -> None:
        """Enqueue `frames` and then the later events, followed by None or by the exception that ended the stream."""
        last_event_number = None
        try:
            for frame in frames:
                self._events.put(frame)
                last_event_number = frame.event.number if frame.event else last_event_number
            while True:
                for event in self._client.events(self._execution_id, after=last_event_number):
                    self._events.put(event)
                    last_event_number = event.number
                # Once the execution has ended, the client treats any disconnect as the end of the stream.
                execution = self._client.execution(self._execution_id)
                if is_finished(execution) or execution.attention:
                    break
                time.sleep(MIN_POLL_INTERVAL_SECONDS)
        except Exception as error:
            self._events.put(error)
        else:
            self._events.put(None)

    def _print_new_steps(self, execution: Execution) -> None:
        has_finished = is_finished(execution)
        questions = [] if has_finished else list_open_questions(self._client, self._execution_id)
        calls = [] if has_finished and not execution.undo else list_calls(self._client, self._execution_id)
        steps = [
            step
            for step in collect_next_steps(self._client, execution, questions, calls)
            if step not in self._printed_steps
        ]
        self._printed_steps.update(steps)
        for step in steps:
            self._token_printer.end_line()
            print_next_step(self._console, step)
        if steps and not has_finished:
            self._console.print()
