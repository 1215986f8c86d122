"""Runs a development mesh with the specialist under test, and a scripted provider behind its gateway."""

import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import yaml

from recibo import Client
from recibo_cli.dev_server.mesh import DevMesh
from recibo_contracts.http import CallRecord, Execution
from recibo_testing.conformance.probe import (
    DIRECTORY_VARIABLE,
    PAYMENT_LOG_FILENAME,
    TOOL_LOG_FILENAME,
    Finding,
    probe,
    probe_pay,
    unlisted_pay,
)
from recibo_testing.conformance.span_collector import SpanCollector, ZipkinSpan
from recibo_testing.fake_provider.server import Provider, Reply, Request, Script, ToolCall

MARKER_PATTERN = re.compile(r"mark-[0-9a-f]{12}")
BUDGET_TOKENS = 50_000
PAYMENT_TOOL_CALL_ID = "call_payment"


def wait_until[T](condition: Callable[[], T | None], timeout: float = 120) -> T:
    """Poll `condition` and return its first truthy value. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition was still {value!r} after {timeout:g} s."
        time.sleep(0.03)
    return value


def extract_marker(request: Request) -> str:
    match = MARKER_PATTERN.search(request.text)
    assert match, "The input didn't reach the model."
    return match[0]


def build_finding_json(request: Request) -> str:
    return Finding(marker=extract_marker(request), score=7).model_dump_json()


def build_lookup_calls(request: Request, suffix: str = "") -> list[ToolCall]:
    return [ToolCall("look_up", {"key": f"{extract_marker(request)}-{len(request.tool_results)}{suffix}"})]


def build_lookup_script(lookup_count: int, final_script: Script = build_finding_json) -> Script:
    """Return a script that calls `look_up` `lookup_count` times if it is offered, and then runs `final_script`."""

    def script(request: Request) -> Reply | str:
        if "look_up" in request.tools and len(request.tool_results) < lookup_count:
            return Reply(tool_calls=build_lookup_calls(request))
        return final_script(request)

    return script


def build_payment_script(
    tool_name: str, amount: int, final_script: Script = build_finding_json, effect_name: str = probe_pay.name
) -> Script:
    """Return a script that calls `look_up`, then `pay` or `request_payment`, and then runs `final_script`."""

    def script(request: Request) -> Reply | str:
        if len(request.tool_results) != 1:
            return final_script(request)
        arguments = {"key": extract_marker(request), "amount": amount}
        if tool_name != probe_pay.name:
            arguments["effect_name"] = effect_name
        return Reply(tool_calls=[ToolCall(tool_name, arguments, id=PAYMENT_TOOL_CALL_ID)])

    return build_lookup_script(1, script)


@dataclass(frozen=True)
class ConformanceExecution:
    """One execution, with the model requests, tool calls and spans that its `marker` or its trace identifies."""

    harness: ConformanceHarness
    marker: str
    record: Execution

    def wait_for_call(self) -> CallRecord:
        """Wait for the execution to end, and return the record of its only delegation."""
        self.harness.client.wait(self.record.execution_id)
        (call,) = self.list_calls(probe.name)
        return call

    def wait_for_approval(self) -> CallRecord:
        """Wait until a payment awaits approval and the specialist is suspended, and return the payment's record."""
        wait_until(lambda: [call for call in self.list_calls(probe.name) if call.waits_for == "nested"])
        (payment,) = self.list_calls(probe_pay.name)
        assert payment.waits_for == "approval"
        return payment

    def list_calls(self, name: str) -> list[CallRecord]:
        return [call for call in self.harness.client.calls(self.record.execution_id).items if call.name == name]

    def count_payments(self) -> int:
        return self.harness.read_log_lines(PAYMENT_LOG_FILENAME).count(self.marker)

    def assert_succeeds(self) -> CallRecord:
        call = self.wait_for_call()
        assert (call.error, call.output) == (None, {"marker": self.marker, "score": 7})
        return call

    def assert_fails(self, *categories: str) -> CallRecord:
        call = self.wait_for_call()
        assert call.error is not None, f"Expected a failure in {categories}, but the call returned {call.output!r}."
        assert call.error.category in categories, call.error
        return call

    def list_requests(self) -> list[Request]:
        return self.harness.provider.seen(self.marker)

    def list_lookup_keys(self) -> list[str]:
        return [key for key in self.harness.read_log_lines(TOOL_LOG_FILENAME) if self.marker in key]

    def list_spans(self, prefix: str = "") -> list[ZipkinSpan]:
        return [
            span
            for span in self.harness.collector.list_trace_spans(self.record.trace_id)
            if span.name.startswith(prefix)
        ]


class ConformanceHarness:
    """A context manager that runs a mesh in `workspace_directory` for the specialist `attribute` of `file`."""

    def __init__(self, workspace_directory: Path, file: Path, attribute: str, framework: str | None) -> None:
        self.workspace_directory = workspace_directory
        self.provider = Provider(self._dispatch_to_script)
        self.collector = SpanCollector()
        self._handler_settings = {"file": str(file.resolve()), "attribute": attribute, "framework": framework}
        self._import_after_tracer = False
        self._scripts: dict[str, Script] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.provider)
            stack.enter_context(self.collector)
            self._write_workspace()
            self._write_handler_settings()
            # An empty value counts as unset. The suite must not use the servers that the user's environment configures.
            env = {name: "" for name in os.environ if name.upper().startswith(("RECIBO_", "OTEL_EXPORTER_"))}
            env |= {
                "OTEL_EXPORTER_ZIPKIN_ENDPOINT": self.collector.url,
                DIRECTORY_VARIABLE: str(self.workspace_directory),
            }
            self.mesh = stack.enter_context(DevMesh(self.workspace_directory, env=env, tracing=False))
            self.client = stack.enter_context(Client(self.mesh.status.api_url, self.mesh.status.token))
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def start_execution(
        self, script: Script | None = None, *, flow: str = "default", text: str = ""
    ) -> ConformanceExecution:
        """Start `flow` with `text` as its inquiry. `script` handles the model requests of this execution only."""
        marker = f"mark-{uuid.uuid4().hex[:12]}"
        self._scripts[marker] = script or build_lookup_script(1)
        return ConformanceExecution(
            self, marker, self.client.start(flow, {"inquiry": {"marker": marker, "text": text}})
        )

    def run_barrier_calls(self) -> None:
        """Run two calls to completion, which gives any pending work of an earlier call the time to finish."""
        for _ in range(2):
            self.start_execution().assert_succeeds()

    @contextmanager
    def restart_worker(self, *, import_after_tracer: bool) -> Iterator[None]:
        """Kill the worker for the duration of the context, and then start a new one.

        `import_after_tracer` selects whether the new worker imports the framework after or before it sets up tracing.
        """
        with self.mesh.keep_stopped(probe.name, kill=True):
            self._import_after_tracer = import_after_tracer
            self._write_handler_settings()
            yield

    def deploy_specialist(self, file: Path) -> None:
        """Replace the worker with one that serves `probe` with the `handler` of `file`."""
        self._handler_settings = {"file": str(file.resolve()), "attribute": "handler", "framework": None}
        with self.restart_worker(import_after_tracer=False):
            pass

    def set_import_order(self, *, import_after_tracer: bool) -> None:
        if import_after_tracer != self._import_after_tracer:
            with self.restart_worker(import_after_tracer=import_after_tracer):
                pass

    def read_log_lines(self, name: str) -> list[str]:
        path = self.workspace_directory / name
        return path.read_text().splitlines() if path.exists() else []

    def get_allowed_addresses(self) -> set[str]:
        """Return the addresses to which a worker may connect: the gateway, NATS and the span collector."""
        status = self.mesh.status
        return {f"127.0.0.1:{status.probes['gateway']}"} | {
            f"127.0.0.1:{urlsplit(url).port}" for url in (status.nats_url, self.collector.url)
        }

    def _dispatch_to_script(self, request: Request) -> Reply | str:
        return self._scripts[extract_marker(request)](request)

    def _write_handler_settings(self) -> None:
        (self.workspace_directory / "handler_settings.json").write_text(
            json.dumps(self._handler_settings | {"import_after_tracer": self._import_after_tracer})
        )

    def _write_workspace(self) -> None:
        workspace = {
            "name": f"conformance-{uuid.uuid4().hex[:8]}",
            "flows": {
                "default": {"graph": "recibo_testing.conformance.flows:default_graph"},
                "short-timeout": {"graph": "recibo_testing.conformance.flows:short_timeout_graph"},
                "token-budget": {
                    "graph": "recibo_testing.conformance.flows:default_graph",
                    "budget": {"tokens": BUDGET_TOKENS},
                },
            },
            "specialists": {
                probe.name: {
                    "handler": "recibo_testing.conformance.handler_under_test:handler",
                    "concurrency": 64,
                    "effects": [probe_pay.name],
                }
            },
            "effects": {
                probe_pay.name: {"handler": "recibo_testing.conformance.effect_handlers:pay_handler"},
                unlisted_pay.name: {"handler": "recibo_testing.conformance.effect_handlers:unlisted_pay_handler"},
            },
            "engines": {"main": self.provider.engine},
        }
        (self.workspace_directory / "recibo.yaml").write_text(yaml.safe_dump(workspace))
