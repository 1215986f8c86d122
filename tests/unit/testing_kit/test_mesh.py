"""The public interface of `recibo.testing.Mesh`."""

import asyncio
import concurrent.futures
import itertools
import sys
import threading
import uuid
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from recibo import Capability, ExecutionFailed, InvalidPayload, UsageError, ask, delegate, perform, record, specialist
from recibo.testing import Mesh, NotDeterministic
from recibo_contracts.errors import NotFound, SetupError
from recibo_orchestrator.scheduling import eviction
from recibo_platform.config.settings import Settings
from tests.support.testing_kit.flows import FLOWS, Bank, Order, build_sequential_graph, double, measure, pay, refund
from tests.support.waiting import wait_until

STEPS_FLOWS = {"steps": FLOWS["steps"]}


def create_mesh(node, bank=None, **options):
    return Mesh(flows={"f": build_sequential_graph(node)}, handlers=(bank or Bank()).build_handlers(), **options)


async def pay_with_random_id(state):
    await perform(pay, Order(ref=uuid.uuid4().hex))


async def delegate_with_random_id(state):
    await delegate(measure, uuid.uuid4().hex)


async def ask_with_random_id(state):
    await ask(uuid.uuid4().hex, int)


@pytest.mark.parametrize("node", [pay_with_random_id, delegate_with_random_id, ask_with_random_id])
def test_a_nondeterministic_node_raises_an_error_with_its_name_and_the_fix(node, monkeypatch):
    monkeypatch.setattr(Settings.model_fields["guard_grace"], "default", 600)  # The kit must fast-forward this wait.
    with create_mesh(node, bank := Bank()) as mesh, pytest.raises(NotDeterministic) as raised:
        mesh.start("f")
        mesh.answer(1)
    assert f"The node '{node.__name__}' of the flow 'f' is not deterministic" in str(raised.value)
    assert "record()" in str(raised.value)
    assert len(bank.log) <= 1


def test_a_node_that_skips_its_effect_on_replay_is_blocked_until_released():
    runs = itertools.count()

    async def pay_on_first_run(state):
        if not next(runs):
            await perform(pay, Order(ref="a"))

    with create_mesh(pay_on_first_run) as mesh:
        with pytest.raises(NotDeterministic, match="it finished") as raised:
            mesh.start("f")
        raised.value.run.retry(release=True)
        assert raised.value.run.status == "completed"


def test_a_recorded_value_makes_a_node_deterministic():
    async def node(state):
        return {"results": [await perform(pay, await record("order", lambda: Order(ref=uuid.uuid4().hex)))]}

    with create_mesh(node) as mesh:
        run = mesh.start("f")
        assert run.output == {"results": [f"pay:{run.calls[0].output['ref']}:1"]}


@pytest.mark.parametrize(("replay", "expected"), [(True, 4), (False, 1)])
def test_a_node_is_replayed_after_every_call_unless_replay_is_disabled(replay, expected):
    runs = []

    async def node(state):
        runs.append(1)
        return {"results": [await delegate(double, number) for number in range(3)]}

    with create_mesh(node, replay=replay) as mesh:
        assert mesh.start("f").output == {"results": [0, 2, 4]}
    assert len(runs) == expected


@pytest.mark.parametrize("delay", [lambda: asyncio.sleep(0.5), lambda: asyncio.to_thread(threading.Event().wait, 0.02)])
def test_a_slow_branch_is_not_reported_as_a_divergence(delay):
    async def pay_after_delay():
        await delay()
        await perform(pay, Order(ref="slow"))

    async def pay_after_answer():
        await ask("?", int)
        await perform(pay, Order(ref="quick"))

    async def node(state):
        await asyncio.gather(pay_after_delay(), pay_after_answer())

    with create_mesh(node, bank := Bank()) as mesh:
        run = mesh.start("f")
        mesh.answer(1)
        assert (run.status, [ref for _, ref, _ in bank.log]) == ("completed", ["slow", "quick"])


def test_tasks_that_contend_for_a_lock_complete():
    lock = asyncio.Lock()

    async def delegate_under_lock(state):
        async with lock:
            return {"results": [await delegate(double, 1)]}

    graph = build_sequential_graph(delegate_under_lock).add_node("right", delegate_under_lock).add_edge(START, "right")
    with Mesh(flows={"f": graph}, handlers=Bank().build_handlers()) as mesh:
        assert mesh.start("f").output == {"results": [2, 2]}


def test_start_waits_for_an_active_task_while_another_waits_for_an_answer(monkeypatch):
    async def delegate_after_sleep(state):
        await asyncio.sleep(0.2)
        return {"results": [await delegate(double, 1)]}

    async def ask_question(state):
        await ask("?", int)

    monkeypatch.setattr(eviction, "MIN_IDLE_SECONDS", 0)
    graph = build_sequential_graph(delegate_after_sleep).add_node(ask_question).add_edge(START, "ask_question")
    with Mesh(flows={"f": graph}, handlers=Bank().build_handlers()) as mesh:
        assert [call.state for call in mesh.start("f").calls] == ["pending", "completed"]


async def test_mesh_works_in_an_async_test():
    with Mesh(flows=STEPS_FLOWS, handlers=[specialist(double)(lambda number, ctx: 2 * number)]) as mesh:
        assert mesh.start("steps", {"steps": [["double", 2]]}).output["results"] == [4]


def test_a_handler_can_cancel_its_execution_during_its_attempt():
    refunded = []

    def cancel_own_execution(order, ctx):
        run.cancel()
        return "paid"

    with Mesh(
        flows=STEPS_FLOWS,
        handlers={pay: cancel_own_execution, refund: lambda order, ctx: refunded.append(order) or "ok"},
    ) as mesh:
        run = mesh.start("steps", {"steps": [["pay", "a", {"undo": True}]]}, delay=1)
        mesh.advance(1)
        assert (run.status, refunded) == ("cancelled", [Order(ref="a")])


def test_a_timeout_error_names_the_blocked_handler(monkeypatch):
    handler_started, wait = threading.Event(), concurrent.futures.wait

    async def block_forever(number, ctx):
        handler_started.set()
        await asyncio.Event().wait()

    def wait_after_handler_starts(futures, timeout):
        """Start the timeout only once the handler runs, because reaching it can be slow on a loaded machine."""
        wait_until(lambda: handler_started.is_set() or all(future.done() for future in futures))
        return wait(futures, timeout)

    monkeypatch.setattr(concurrent.futures, "wait", wait_after_handler_starts)
    mesh = Mesh(flows=STEPS_FLOWS, handlers={double: block_forever}, timeout=0.1)
    with mesh, pytest.raises(TimeoutError, match=r"after 0\.1 s.*'double'"):
        mesh.start("steps", {"steps": [["double", 1]]})


def test_usage_errors_state_the_next_step():
    with Mesh(flows=STEPS_FLOWS, handlers=Bank().build_handlers()) as mesh:
        with pytest.raises(NotFound, match="Did you mean 'steps'"):
            mesh.start("step")
        with pytest.raises(InvalidPayload, match="stepz"):
            mesh.start("steps", {"stepz": []})
        with pytest.raises(NotFound, match="Did you mean 'pay'"):
            mesh.lose_reply("pai")
        with pytest.raises(UsageError, match="no open approval"):
            mesh.approve()
        run = mesh.start("steps", {"steps": [["together", [["wire", ref] for ref in "abc"]]]})
        assert [question.payload["ref"] for question in mesh.questions] == ["a", "b", "c"]
        with pytest.raises(UsageError, match="more than one open approval"):
            mesh.approve()
        mesh.approve(mesh.questions[0])
        with pytest.raises(ExecutionFailed, match=r"'wire' waits for approval \(1 of 2 given\): mesh.approve.*0 of 2"):
            print(run.output)
    with pytest.raises(UsageError, match="not open"):
        print(run.status)
    for handlers in ([print], {"double": print}, {pay: specialist(double)(lambda number, ctx: 1)}):
        with pytest.raises(UsageError, match=r"handler|Capability"):
            Mesh(flows=STEPS_FLOWS, handlers=handlers)


def test_a_workspace_provides_defaults_and_a_module_name_conflict_is_rejected(tmp_path, tag, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for directory in (tmp_path / "a", tmp_path / "b"):
        directory.mkdir()
        (directory / f"own_{tag}.py").write_text(
            "from recibo import specialist\nfrom tests.support.testing_kit.flows import double, steps\n"
            "triple = specialist(double)(lambda number, ctx: 3 * number)\n"
        )
        (directory / "recibo.yaml").write_text(
            f"name: own\nflows: {{steps: {{graph: 'own_{tag}:steps', deadline: 1h}}}}\n"
            f"specialists: {{double: {{handler: 'own_{tag}:triple', rate: 1/h}}, measure: {{handler: 'absent:it'}}}}\n"
        )
    steps = {"steps": [["double", 1], ["double", 2]]}
    with Mesh(tmp_path / "a/recibo.yaml") as mesh:
        assert mesh.start("steps", steps).output["results"] == [3, 6]
        expired_run = mesh.start("steps", {"steps": [["sleep", "2h"]]})
        mesh.advance("2h")
        assert expired_run.error.category == "deadline"
        with pytest.raises(SetupError, match="absent"):
            mesh.start("steps", {"steps": [["measure", "x"]]})
    with Mesh(tmp_path / "a/recibo.yaml", handlers={"double": lambda number, ctx: 0}) as mesh:
        assert mesh.start("steps", steps).output["results"] == [0, 0]
    with pytest.raises(SetupError, match="already imported"):
        Mesh(tmp_path / "b/recibo.yaml")


def test_the_last_attempt_after_a_lost_reply_is_granted():
    twice = Capability("twice", int, int, attempts=2)

    async def node(state):
        return {"number": await delegate(twice, 2)}

    graph = StateGraph(TypedDict("Numbered", {"number": int})).add_node(node).add_edge(START, "node")
    with Mesh(flows={"twice": graph}, handlers={twice: lambda number, ctx: number * ctx.attempt}) as mesh:
        mesh.lose_reply(twice)
        run = mesh.start("twice", {})
        mesh.advance("1m")
        assert run.output == {"number": 4}
