"""Crash scenarios: tests that run concurrently on one cluster, so that they share each SIGKILL of its orchestrator."""

import inspect
import sys
import threading
import time
import traceback
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fake_external_service import Gate, build_scripted_response

MAX_CONCURRENCY = 10
SCENARIO_TIMEOUT_SECONDS = 120
INTERRUPTION_MODES = ("straight", "park", "kill")


def crash_scenario(body):
    """Make a test of `body(mesh, tag, ...)`. At each `yield`, the orchestrator is killed and another is started."""

    def test(request, crash_scenarios, **parameters):
        if error := crash_scenarios[request.node].error:
            raise error

    names = ["request", "crash_scenarios", *list(inspect.signature(body).parameters)[2:]]
    test.__signature__ = inspect.Signature([inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names])
    test.scenario_body = body
    # The first test's setup runs all of the module's scenarios, so each has its own timeout in place of pytest's.
    return pytest.mark.timeout(func_only=True)(test)


class Scenario:
    """One run of a scenario's body. `duration` and `timeout` count only the seconds spent in its own steps."""

    def __init__(self, body, mesh, parameters, timeout=SCENARIO_TIMEOUT_SECONDS):
        self.duration = 0.0
        self.error = None
        self.is_finished = False
        self._timeout = timeout
        self._steps = self._generate_steps(body, mesh, parameters)

    def _generate_steps(self, body, mesh, parameters):
        yield from body(mesh, uuid.uuid4().hex[:10], **parameters) or ()

    def run_step(self):
        """Run the body until its next `yield`, its end, or the timeout."""
        # A step that never returns is abandoned, and a daemon thread doesn't keep pytest from exiting.
        thread = threading.Thread(target=self._advance_body, daemon=True)
        started_at = time.monotonic()
        thread.start()
        thread.join(self._timeout - self.duration)
        self.duration += time.monotonic() - started_at
        if thread.is_alive() and (frame := sys._current_frames().get(thread.ident)):
            stack = "".join(traceback.format_stack(frame))
            self.finish(TimeoutError(f"The scenario exceeded its timeout of {self._timeout} s at:\n{stack}"))

    def _advance_body(self):
        try:
            next(self._steps)
        except StopIteration:
            self.finish()
        except BaseException as error:  # `pytest.fail` and `pytest.skip` don't raise an `Exception`.
            self.finish(error)

    def finish(self, error=None):
        if not self.is_finished:
            self.error, self.is_finished = error, True


def run_scenarios(scenarios, restart_orchestrator):
    """Run one step of each scenario concurrently, and call `restart_orchestrator` while any has a step left."""
    while True:
        with ThreadPoolExecutor(MAX_CONCURRENCY) as pool:
            list(pool.map(Scenario.run_step, scenarios))
        if not (scenarios := [scenario for scenario in scenarios if not scenario.is_finished]):
            return
        try:
            restart_orchestrator()
        except Exception as error:
            for scenario in scenarios:
                scenario.finish(error)
            return


def run_module_scenarios(mesh, module, selected_items):
    """Return the finished `Scenario` of each selected crash scenario in `module`, by pytest item.

    The module's `DEPLOYS`, if any, are the environments of the orchestrators that follow the first.
    """
    environments = iter(getattr(module, "DEPLOYS", ()))

    def restart_orchestrator():
        get_latest_orchestrator(mesh).kill()
        mesh.start("orchestrator", env=next(environments, None))

    scenarios = {
        item: Scenario(item.function.scenario_body, mesh, item.callspec.params if hasattr(item, "callspec") else {})
        for item in selected_items
        if item.module is module and hasattr(item.function, "scenario_body")
    }
    run_scenarios(scenarios.values(), restart_orchestrator)
    return scenarios


def get_latest_orchestrator(mesh):
    return mesh.services["orchestrator"][-1]


def install_gate(mesh, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    return gate


def start_and_interrupt(mesh, mode, flow, tag, conversation=None, **input):
    """Start `flow`, run it past `flow_helpers.reach_pause_point`, and return its execution id.

    `mode` is "straight" (no interruption), "park" (it parks at the pause) or "kill" (its orchestrator gets SIGKILL).
    """
    gate = Gate()
    if mode != "straight":
        mesh.target.enqueue_responses(
            f"{tag}/pause", *([gate] if mode == "kill" else [build_scripted_response("return", result="park")] * 2)
        )
    execution_id = mesh.client.start(flow, {"tag": tag, **input}, conversation_id=conversation).execution_id
    if mode == "kill":
        gate.wait_until_reached()
        yield
        gate.open()
    elif mode == "park":
        mesh.wait_until_parked(execution_id)
        mesh.client.signal(execution_id, "go")
    return execution_id


def answer_open_question(mesh, execution_id, payload, answer, parked=True):
    (question,) = mesh.wait_for_questions(execution_id)
    assert question.payload == payload
    if parked:
        mesh.wait_until_parked(execution_id)
    mesh.get_client_for("ana" if question.kind == "approval" else "root").answer(question.id, answer)


def count_applied_effects(mesh, tag):
    """Return how many times the external service applied each effect `tag/LABEL`, by label."""
    with mesh.target.lock:
        applied_requests = dict(mesh.target.applied)
    return Counter(
        {
            key.removeprefix(f"{tag}/"): len(applied_requests[key])
            for key in applied_requests
            if key.startswith(f"{tag}/")
        }
    )


def count_handler_requests(mesh, tag, label):
    return len(mesh.target.list_handler_requests(f"{tag}/{label}"))


def wait_for_failure(mesh, execution_id):
    return mesh.wait_for_status(execution_id, "failed").error


def wait_for_attention(mesh, execution_id):
    return mesh.wait_for_status(execution_id, "needs_attention").attention
