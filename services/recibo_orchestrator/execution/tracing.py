"""Exports the spans of one run of an execution. A span is created only when it ends, so a crash leaves none open."""

import time

from opentelemetry.trace import SpanKind

from recibo_contracts import messages
from recibo_contracts.calls.models import CallKind, EnclosingSpan, Receipt
from recibo_contracts.ids import get_span_id
from recibo_orchestrator.state.call_history import INTERRUPT_CALL_NAME
from recibo_orchestrator.state.task_spans import RunSpans, TaskSpan, current_span
from recibo_platform.observability import call_spans, tracing


class ExecutionTracer:
    def __init__(
        self, trace: tracing.TraceContext, attributes: dict[str, str], exported_position: int, follows_crash: bool
    ) -> None:
        """`exported_position` is the position of the latest result whose span an earlier run has exported."""
        self.run_trace = trace.with_span_id()
        self.root_span = (
            TaskSpan(RunSpans(trace, attributes, exported_position)) if tracing.is_exported(trace) else None
        )
        """The parent of the root graph's nodes, or None if the execution's spans are not exported."""
        self._trace = trace
        self._follows_crash = follows_crash
        self._started_at = time.time()

    def start_call_span(
        self, call_id: str, kind: CallKind
    ) -> tuple[tracing.TraceContext, tuple[EnclosingSpan, ...] | None]:
        """Return the trace context of a new call, and the spans that enclose the current code."""
        span = current_span.get()
        if not (span and self.root_span and span.run is self.root_span.run):
            return self._trace.with_span_id(get_span_id(call_id)), None
        span.end_replay()
        span.run.open_calls[call_id] = span.path
        # A `record` call has no span, so the model requests that are stored under it are children of its node.
        return self._trace.with_span_id(span.node_span_id if kind == "record" else get_span_id(call_id)), span.path

    def restore_call_span(self, receipt: Receipt, position: int | None, settled_at: float | None) -> None:
        """Prepare to continue the spans that enclosed a call of an earlier run."""
        if not (self.root_span and (spans := receipt.enclosing_spans)):
            return
        run = self.root_span.run
        is_exported = position is not None and position <= run.exported_position
        if not is_exported:
            run.open_calls[receipt.id] = spans
        for span in spans:
            if span.id not in run.start_times and not self._follows_crash:
                run.replayed_ids.add(span.id)
            run.start_times[span.id] = span.started_at
            if self._follows_crash and settled_at and not is_exported:
                run.unconfirmed_spans[span.id] = span, settled_at
        # The tool that called `interrupt` receives the answer without a delivery that would end the replay.
        if receipt.name == INTERRUPT_CALL_NAME and not is_exported:
            run.replayed_ids.difference_update(span.id for span in spans)

    def emit_call_span(self, result: messages.CallResult) -> None:
        if self.root_span:
            run = self.root_span.run
            spans, time_range = run.open_calls.pop(result.call, None), (result.opened_at, result.settled_at)
            call_spans.export_call_span(self._trace, result.call, result, spans, time_range, run.attributes)

    def emit_run_span(self, outcome: str) -> None:
        if self.root_span is None:
            return
        run = self.root_span.run
        run.outcome, flow = outcome, run.attributes["flow"]
        # These spans have not started again, so their code had finished before the crash.
        for span, ended_at in run.unconfirmed_spans.values() if outcome in ("completed", "failed", "parked") else ():
            call_spans.export_enclosing_span(self._trace, span, ended_at, run.attributes)
        attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": flow}
        tracing.export_span(
            f"run {flow}",
            SpanKind.INTERNAL,
            self.run_trace,
            self._trace,
            (self._started_at, time.time()),
            run.attributes | attributes | {"agent_id": flow, "outcome": outcome},
            outcome if outcome == "failed" else None,
        )
