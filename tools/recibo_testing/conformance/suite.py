"""The conformance tests for a specialist that uses a model, independent of its framework."""

import json
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import pytest

from recibo_testing.conformance.harness import (
    BUDGET_TOKENS,
    MARKER_PATTERN,
    PAYMENT_TOOL_CALL_ID,
    ConformanceHarness,
    build_finding_json,
    build_lookup_calls,
    build_lookup_script,
    build_payment_script,
    extract_marker,
    wait_until,
)
from recibo_testing.conformance.probe import (
    APPROVAL_THRESHOLD,
    SLOW_KEY_SUFFIX,
    TOOL_LOG_FILENAME,
    probe,
    probe_pay,
    unlisted_pay,
)
from recibo_testing.conformance.span_collector import ZipkinSpan
from recibo_testing.fake_provider.server import Reply, Request, Script

MALFORMED_RESPONSES: dict[str, Script] = {
    "prose": lambda request: f"I would give {extract_marker(request)} a seven.",
    "fenced": lambda request: f"Here it is:\n```json\n{build_finding_json(request)}\n```\nAnything else?",
    "cut-off": lambda request: Reply(build_finding_json(request)[:-4], finish_reason="length"),
    "wrong-type": lambda request: json.dumps({"marker": extract_marker(request), "score": "high"}),
}
MAX_REQUESTS_PER_ATTEMPT = 10
"""The limit on model requests in an attempt that has one lookup, including requests that repair the output."""

PAYMENT_TOOL_NAMES = (probe_pay.name, "request_payment")
"""An effect tool, and an ordinary tool that calls `perform`."""

TEMPLATE_SYNTAX_TEXT = (
    "{marker} {text} {input} {tools} {tool_names} {nothing} {{twice}} {0} $$ $session_id ${run_id} %s"
)


class SpecialistConformance:
    """Conformance tests for a specialist. Subclass it as `Test...` in a module that pytest collects.

    The specialist must implement `probe`: it sends the input to the default engine, offers `look_up` as a tool of that
    name, and returns a `Finding`. The suite starts one mesh for the class.

    Attributes:
        file: The Python file that defines the specialist.
        attribute: The specialist's name in `file`.
        framework: The framework's module. One worker imports it before `file` and before tracing is set up, and another
            imports it after tracing is set up.
        repairs: Whether the specialist repairs malformed model output within an attempt. If False, the repair tests are
            skipped, but the call must still fail with `invalid_output`.
        effects: Whether the specialist also offers the effect `probe_pay` as the tool `pay`, and `request_payment` as a
            tool of that name. If False, the effect tests are skipped.
    """

    file: ClassVar[Path]
    attribute: ClassVar[str] = "handler"
    framework: ClassVar[str | None] = None
    repairs: ClassVar[bool] = True
    effects: ClassVar[bool] = False

    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[ConformanceHarness]:
        """Start the mesh for the test class.

        Args:
            tmp_path_factory: The pytest fixture that creates the workspace directory.

        Yields:
            The running harness.
        """
        with ConformanceHarness(tmp_path_factory.mktemp("conformance"), cls.file, cls.attribute, cls.framework) as rig:
            yield rig

    def test_calls_its_tool_and_returns_the_output_type(self, rig: ConformanceHarness) -> None:
        execution = rig.start_execution()
        call = execution.assert_succeeds()
        assert execution.list_lookup_keys() == [f"{execution.marker}-0"]
        assert [(model_request.engine, model_request.source) for model_request in call.model_requests] == [
            ("main", "provider")
        ] * len(execution.list_requests())

    def test_input_text_reaches_the_model_unchanged(self, rig: ConformanceHarness) -> None:
        execution = rig.start_execution(text=TEMPLATE_SYNTAX_TEXT)
        execution.assert_succeeds()
        assert TEMPLATE_SYNTAX_TEXT in execution.list_requests()[0].text

    @pytest.mark.parametrize("form", MALFORMED_RESPONSES)
    def test_malformed_output_is_repaired_without_repeating_the_tool_call(
        self, rig: ConformanceHarness, form: str
    ) -> None:
        if not self.repairs:
            pytest.skip("The specialist does not repair malformed output (`repairs` is False).")
        malformed_script = MALFORMED_RESPONSES[form]

        def repair_after_feedback(request: Request) -> Reply | str:
            reply = malformed_script(request)
            reply_text = reply if isinstance(reply, str) else reply.text or ""
            return build_finding_json(request) if reply_text in request.text else reply

        execution = rig.start_execution(build_lookup_script(1, repair_after_feedback))
        assert execution.assert_succeeds().attempts == 1
        assert len(execution.list_lookup_keys()) == 1

    @pytest.mark.parametrize("form", ["prose", "cut-off", "wrong-type"])
    def test_persistently_malformed_output_fails_with_invalid_output(self, rig: ConformanceHarness, form: str) -> None:
        execution = rig.start_execution(build_lookup_script(1, MALFORMED_RESPONSES[form]))
        attempts = execution.assert_fails("invalid_output").attempts
        assert attempts == len(execution.list_lookup_keys()) == probe.policy.attempts
        assert len(execution.list_requests()) <= attempts * MAX_REQUESTS_PER_ATTEMPT

    def test_fifty_concurrent_calls_are_isolated(self, rig: ConformanceHarness) -> None:
        all_requests_received = threading.Event()

        def script(request: Request) -> Reply | str:
            is_first_request = "look_up" in request.tools and not request.tool_results
            return (
                Reply(tool_calls=build_lookup_calls(request), hold=all_requests_received)
                if is_first_request
                else build_finding_json(request)
            )

        executions = [rig.start_execution(script) for _ in range(50)]
        try:
            wait_until(lambda: all(execution.list_requests() for execution in executions))
        finally:
            all_requests_received.set()
        for execution in executions:
            call = execution.assert_succeeds()
            assert set(MARKER_PATTERN.findall(json.dumps([request.body for request in execution.list_requests()]))) == {
                execution.marker
            }
            assert sum(model_request.source == "provider" for model_request in call.model_requests) == len(
                execution.list_requests()
            )

    @pytest.mark.parametrize(("status", "category"), [(400, "model_rejected"), (500, "model_unavailable")])
    def test_a_provider_error_is_categorized_and_only_the_ledger_retries(
        self, rig: ConformanceHarness, status: int, category: str
    ) -> None:
        call = rig.start_execution(lambda request: Reply("Out of order.", status=status)).assert_fails(category)
        assert call.error and "Out of order" in call.error.message
        assert [model_request.attempt for model_request in call.model_requests] == list(range(1, call.attempts + 1))

    def test_a_cancelled_call_sends_no_model_request_and_runs_no_tool(self, rig: ConformanceHarness) -> None:
        cancelled = threading.Event()
        execution = rig.start_execution(lambda request: Reply(tool_calls=build_lookup_calls(request), hold=cancelled))
        try:
            wait_until(execution.list_requests)
            rig.client.cancel(execution.record.execution_id)
            wait_until(lambda: execution.list_spans("handle "))
        finally:
            cancelled.set()
        rig.run_barrier_calls()
        assert (len(execution.list_requests()), execution.list_lookup_keys()) == (1, [])

    def test_an_endless_tool_loop_stops_at_the_deadline(self, rig: ConformanceHarness) -> None:
        execution = rig.start_execution(
            lambda request: Reply(tool_calls=build_lookup_calls(request, SLOW_KEY_SUFFIX)), flow="short-timeout"
        )
        # The gateway rejects a request that has too little time left.
        execution.assert_fails("timeout", "model_unavailable")
        wait_until(lambda: execution.list_spans("handle "))
        rig.run_barrier_calls()
        activity_before = (execution.list_lookup_keys(), len(execution.list_requests()))
        rig.run_barrier_calls()
        assert (execution.list_lookup_keys(), len(execution.list_requests())) == activity_before

    def test_an_endless_tool_loop_stops_at_the_budget(self, rig: ConformanceHarness) -> None:
        execution = rig.start_execution(
            lambda request: Reply(tool_calls=build_lookup_calls(request), output_tokens=BUDGET_TOKENS // 4),
            flow="token-budget",
        )
        call = execution.assert_fails("budget_exceeded")
        assert call.attempts == 1
        assert 1 <= len(execution.list_requests()) <= 4
        assert len(call.model_requests) <= len(execution.list_requests()) + 1

    @pytest.fixture
    def require_effects(self) -> None:
        """Skip the test unless the specialist offers the payment tools."""
        if not self.effects:
            pytest.skip("The specialist does not offer the payment tools (`effects` is False).")

    @pytest.mark.usefixtures("require_effects")
    def test_an_effect_is_applied_once_through_model_errors_and_a_retry(self, rig: ConformanceHarness) -> None:
        def fail_in_first_attempt(request: Request) -> Reply | str:
            is_first_attempt = rig.read_log_lines(TOOL_LOG_FILENAME).count(f"{extract_marker(request)}-0") == 1
            return (
                Reply("Out of order.", status=500, retry_after=0) if is_first_attempt else build_finding_json(request)
            )

        executions = [
            rig.start_execution(build_payment_script(tool_name, 1, fail_in_first_attempt))
            for tool_name in PAYMENT_TOOL_NAMES
        ]
        for execution in executions:
            assert [attempt.category for attempt in execution.assert_succeeds().history] == ["model_unavailable", None]
            assert (len(execution.list_lookup_keys()), execution.count_payments()) == (2, 1)
            assert "Paid 1." in execution.list_requests()[-1].tool_results[-1]

    @pytest.mark.usefixtures("require_effects")
    @pytest.mark.parametrize("tool_name", PAYMENT_TOOL_NAMES)
    def test_an_approval_suspends_the_attempt_and_repeats_no_model_request(
        self, rig: ConformanceHarness, tool_name: str
    ) -> None:
        execution = rig.start_execution(build_payment_script(tool_name, APPROVAL_THRESHOLD))
        payment = execution.wait_for_approval()
        assert (len(execution.list_requests()), execution.count_payments()) == (2, 0)
        rig.client.approve(payment.id)
        call = execution.assert_succeeds()
        assert [attempt.category for attempt in call.history] == ["suspended", None]
        assert (len(execution.list_requests()), execution.count_payments()) == (3, 1)
        assert (payment.parent_call_id, payment.tool_name) == (call.id, tool_name)
        assert payment.tool_call_id == PAYMENT_TOOL_CALL_ID

    @pytest.mark.usefixtures("require_effects")
    def test_a_rejection_reaches_the_model(self, rig: ConformanceHarness) -> None:
        execution = rig.start_execution(build_payment_script(probe_pay.name, APPROVAL_THRESHOLD))
        rig.client.reject(execution.wait_for_approval().id, comment="Wrong vendor.")
        execution.assert_succeeds()
        assert "Wrong vendor." in execution.list_requests()[-1].tool_results[-1]
        assert execution.count_payments() == 0

    @pytest.mark.usefixtures("require_effects")
    def test_an_unlisted_effect_fails_the_call_and_never_reaches_the_model(self, rig: ConformanceHarness) -> None:
        execution = rig.start_execution(build_payment_script("request_payment", 1, effect_name=unlisted_pay.name))
        call = execution.wait_for_call()
        assert call.error and unlisted_pay.name in call.error.message
        rig.run_barrier_calls()
        assert (call.attempts, len(execution.list_requests()), execution.count_payments()) == (1, 2, 0)

    def test_one_trace_and_no_other_connection_with_the_framework_imported_first(self, rig: ConformanceHarness) -> None:
        rig.set_import_order(import_after_tracer=False)
        _check_trace_and_connections(rig)

    def test_the_journal_replays_model_responses_after_a_worker_crash(self, rig: ConformanceHarness) -> None:
        killed = threading.Event()

        def script(request: Request) -> Reply | str:
            if len(request.tool_results) == 3:
                return Reply(build_finding_json(request), hold=killed)
            return build_lookup_script(3)(request)

        execution = rig.start_execution(script)
        try:
            wait_until(lambda: len(execution.list_requests()) == 4)
            with rig.restart_worker(import_after_tracer=True):
                killed.set()
        finally:
            killed.set()
        call = execution.assert_succeeds()
        assert [attempt.category for attempt in call.history] == ["worker_lost", None]
        assert [model_request.source for model_request in call.model_requests if model_request.attempt == 2][:3] == [
            "journal"
        ] * 3
        bodies = [json.dumps(request.body, sort_keys=True) for request in execution.list_requests()]
        assert len(set(bodies)) == len(bodies)

    def test_one_trace_and_no_other_connection_with_the_framework_imported_last(self, rig: ConformanceHarness) -> None:
        rig.set_import_order(import_after_tracer=True)
        _check_trace_and_connections(rig)


def _check_trace_and_connections(rig: ConformanceHarness) -> None:
    execution = rig.start_execution()
    call = execution.assert_succeeds()

    def have_spans_arrived() -> bool:
        handler_spans = [span for span in execution.list_spans("handle ") if rig.collector.list_ancestors(span)]
        return bool(handler_spans) and len(execution.list_spans("chat ")) == len(execution.list_requests())

    def list_ancestor_operations(span: ZipkinSpan) -> list[str]:
        operations = (ancestor.name.split()[0] for ancestor in rig.collector.list_ancestors(span))
        return [operation for operation in operations if operation != "node"]

    wait_until(have_spans_arrived)
    agent_spans, (tool_span,) = execution.list_spans("invoke_agent "), execution.list_spans("execute_tool ")
    assert agent_spans
    expected_tags = {
        "conversation_id": execution.record.conversation_id,
        "execution_id": call.execution_id,
        "delegation_id": call.id,
    }
    for span in (*agent_spans, tool_span, *execution.list_spans("chat ")):
        assert expected_tags.items() <= span.tags.items()
        assert span.tags["agent_id"]
        assert "handle" in list_ancestor_operations(span)
        assert span in agent_spans or list_ancestor_operations(span)[0] == "invoke_agent"
    tool_messages = [
        message for request in execution.list_requests() for message in request.messages if message["role"] == "tool"
    ]
    assert (tool_span.name, tool_span.tags["tool_call_id"]) == (
        "execute_tool look_up",
        tool_messages[0]["tool_call_id"],
    )
    assert tool_span.tags["agent_id"] == rig.collector.list_ancestors(tool_span)[0].tags["agent_id"]

    rig.run_barrier_calls()
    assert not MARKER_PATTERN.search(json.dumps([span.raw for span in list(rig.collector.spans)])), (
        "A span contains a payload."
    )
    assert set(rig.read_log_lines("connections.log")) == rig.get_allowed_addresses()
