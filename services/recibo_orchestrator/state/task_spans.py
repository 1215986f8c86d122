"""The spans of graph nodes and tool calls.

Such a span is exported once, when its code has finished. Its id is derived from its position in the execution, and each
call that it encloses stores its start time. A replay therefore continues the span instead of starting another.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langgraph.errors import GraphDrained, GraphInterrupt, ParentCommand

from recibo import CallFailed
from recibo._internal.span_attributes import (
    NODE_NAME_ATTRIBUTE,
    TOOL_ERROR,
    SpanDescription,
    capture_tool_content,
    describe_node_span,
    describe_tool_span,
)
from recibo_contracts.calls.models import EnclosingSpan
from recibo_contracts.ids import hash_parts
from recibo_platform.observability import call_spans, tracing

_NO_SPAN = contextlib.nullcontext()


@dataclass(eq=False)
class RunSpans:
    """The state that the node and tool spans of one run of an execution share."""

    trace: tracing.TraceContext
    attributes: dict[str, str]
    exported_position: int
    """The position of the latest result that earlier runs had received when they exported their spans."""
    start_times: dict[str, float] = field(default_factory=dict)
    """By span id, the start time of each span that may have started before, in Unix seconds."""
    replayed_ids: set[str] = field(default_factory=set)
    """The ids of the spans whose code is repeating what an earlier run has done and exported."""
    open_calls: dict[str, tuple[EnclosingSpan, ...]] = field(default_factory=dict)
    """By call id, the spans that enclose each call whose span is not exported yet."""
    unconfirmed_spans: dict[str, tuple[EnclosingSpan, float]] = field(default_factory=dict)
    """By span id, each span that a crashed orchestrator may not have exported, and its earliest possible end time."""
    outcome: str | None = None
    """Why the run has ended."""

    def will_export_later(self, span_id: str) -> bool:
        """Return whether another run, or the execution's finalization, exports the cancelled span `span_id`."""
        if self.outcome == "lost":
            return any(span.id == span_id for spans in self.open_calls.values() for span in spans)
        return self.outcome in ("parked", "released", "attention")


@dataclass(eq=False)
class TaskSpan:
    """A node or a tool call while it runs. The root, which has an empty `path`, represents the execution."""

    run: RunSpans
    path: tuple[EnclosingSpan, ...] = ()
    """The enclosing spans, outermost first, and then this span."""
    content: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    tool_call_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By tool name and tool call id, the number of tool spans that the current attempt has started."""
    exported_tool_errors: dict[str, str | None] = field(default_factory=dict)
    """By span id, the error of each tool span that any attempt has exported."""

    @property
    def id(self) -> str:
        return self.path[-1].id if self.path else self.run.trace.span_id

    @property
    def node_span_id(self) -> str:
        """The id of the innermost node span in `path`."""
        return next((span.id for span in reversed(self.path) if NODE_NAME_ATTRIBUTE in span.attributes), self.id)

    def record_tool_arguments(self, arguments: Any) -> None:
        self.content |= capture_tool_content(arguments)

    def record_tool_result(self, result: Any, is_success: bool) -> None:
        if is_success:
            self.content |= capture_tool_content(result=result)
        else:
            self.error = TOOL_ERROR

    def end_replay(self) -> None:
        """Record that this span's code has gone beyond what earlier runs did."""
        self.run.replayed_ids.difference_update(span.id for span in self.path)


current_span: ContextVar[TaskSpan | None] = ContextVar("recibo.span", default=None)
"""None unless the execution's spans are exported."""


def trace_node(task_path: str, name: str) -> contextlib.AbstractContextManager[TaskSpan | None]:
    """Return a context manager for the span of the graph task at `task_path`."""
    if (parent := current_span.get()) is None:
        return _NO_SPAN
    span_id = hash_parts(parent.run.attributes["execution_id"], task_path)[:16]
    return _run_span(parent, span_id, describe_node_span(name), is_tool=False)


def trace_tool(name: str, call_id: str) -> contextlib.AbstractContextManager[TaskSpan | None]:
    """Return a context manager for the span of the tool call `call_id`."""
    if (parent := current_span.get()) is None:
        return _NO_SPAN
    span_id = next(span_id for span_id in _generate_tool_span_ids(parent, name, call_id) if _is_free(parent, span_id))
    if parent.id in parent.run.replayed_ids:
        parent.run.replayed_ids.add(span_id)
    return _run_span(parent, span_id, describe_tool_span(name, call_id), is_tool=True)


def record_restart() -> None:
    """Make the current node's next attempt continue the tool spans of its earlier attempts."""
    if span := current_span.get():
        span.tool_call_counts.clear()


def record_delivery(position: int) -> None:
    """Record that the current code has received the result at `position`."""
    if (span := current_span.get()) and position > span.run.exported_position:
        span.end_replay()


def _generate_tool_span_ids(parent: TaskSpan, name: str, call_id: str) -> Iterator[str]:
    while True:
        parent.tool_call_counts[name, call_id] += 1
        yield hash_parts(parent.id, name, call_id, str(parent.tool_call_counts[name, call_id]))[:16]


def _is_free(parent: TaskSpan, span_id: str) -> bool:
    """Return False for the id of a failed tool span, because the tool's retry needs a span of its own."""
    return parent.exported_tool_errors.get(span_id) is None


@contextlib.contextmanager
def _run_span(parent: TaskSpan, span_id: str, description: SpanDescription, *, is_tool: bool) -> Generator[TaskSpan]:
    run, (name, attributes) = parent.run, description
    run.unconfirmed_spans.pop(span_id, None)
    record = EnclosingSpan(
        id=span_id,
        parent_id=parent.id,
        name=name,
        started_at=run.start_times.setdefault(span_id, time.time()),
        attributes=attributes | {"agent_id": run.attributes["flow"]},
    )
    span, is_finished = TaskSpan(run, (*parent.path, record)), True
    try:
        with current_span.set(span), tracing.use_parent_span(run.trace.with_span_id(span_id)):
            yield span
    except ParentCommand:
        raise
    except GraphInterrupt, GraphDrained, GeneratorExit:
        is_finished = False
        raise
    except asyncio.CancelledError:
        is_finished = not run.will_export_later(span_id)
        span.content["outcome"] = "cancelled"
        span.end_replay()
        raise
    except BaseException as error:
        span.error = error.category if isinstance(error, CallFailed) else type(error).__name__
        raise
    finally:
        if is_finished:
            is_repeat = is_tool and (span_id in run.replayed_ids or span_id in parent.exported_tool_errors)
            run.start_times.pop(span_id, None)
            run.replayed_ids.discard(span_id)
            if is_tool:
                parent.exported_tool_errors[span_id] = span.error
            if not is_repeat:
                call_spans.export_enclosing_span(
                    run.trace, record, time.time(), run.attributes | span.content, span.error
                )
