"""A retry loop around an applied effect stops the execution until an operator chooses what the next request does."""

import asyncio
import contextlib
import random

import pytest
import tenacity
from langchain_core.runnables import RunnableLambda
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send

from recibo import Approval, CallFailed, Effect, blocking, delegate, perform, run_flow, sleep
from recibo.testing import Mesh
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Conflict, InvalidPayload, UsageError
from tests.support.effects.repeated_requests import (
    State,
    build_graph,
    check,
    notify,
    open_mesh,
    pay,
    pay_and_raise,
    pay_invoice,
    raise_connection_error,
    refund,
)

parametrize_replay = pytest.mark.parametrize("replay", [True, pytest.param(False, marks=pytest.mark.slow)])


def build_loop(attempt):
    async def run_attempts(state):
        for _ in range(2):
            with contextlib.suppress(ConnectionError, CallFailed):
                await attempt()

    return build_graph(run_attempts)


async def pay_twice(state):
    results = [await perform(pay, "A"), await perform(pay, "A")]
    await sleep("1h")
    return {"results": results}


def pay_twice_in_thread(state):
    return {"results": [blocking(perform(pay, "A")) for _ in range(2)]}


async def pay_and_park():
    await pay_invoice()
    await delegate(check, "A")


async def retry_failing_gather(state):
    """The first payment is still in progress when the second attempt requests it again."""
    for sibling in (raise_connection_error, lambda: asyncio.sleep(0)):
        with contextlib.suppress(ConnectionError):
            await asyncio.gather(pay_invoice(), sibling())


def get_status_and_reason(run):
    return run.status, run.execution.attention and run.execution.attention.reason


STOPPED_ON_REPEAT = ("needs_attention", "repeated")
two_step_subgraph = build_graph(pay_invoice, lambda state: blocking(delegate(check, "A")) and {}).compile()
RETRY_LOOPS = {
    "coroutine": build_loop(pay_and_raise),
    "asyncio task": build_loop(lambda: asyncio.create_task(pay_and_raise())),
    "gather": build_loop(lambda: asyncio.gather(pay_invoice(), delegate(check, "A"))),
    "failing gather": build_graph(retry_failing_gather),
    "failing @task": build_loop(task(pay_and_raise)),
    "finished @task": build_loop(task(pay_and_park)),
    "failing subgraph": build_loop(lambda: build_graph(pay_invoice, raise_connection_error).compile().ainvoke({})),
    "nested subgraph": build_loop(lambda: build_graph(two_step_subgraph).compile().ainvoke({})),
    "tenacity": build_loop(tenacity.retry(stop=tenacity.stop_after_attempt(2), reraise=True)(pay_and_raise)),
    "with_retry": build_graph(RunnableLambda(pay_and_raise).with_retry(wait_exponential_jitter=False)),
    "thread": build_graph(pay_twice_in_thread),
    "in a subgraph": build_graph(build_loop(pay_and_raise).compile()),
}


@parametrize_replay
@pytest.mark.parametrize("name", RETRY_LOOPS)
def test_a_retry_loop_stops_before_the_second_payment(name, replay):
    with open_mesh(RETRY_LOOPS[name], replay=replay) as (mesh, payments):
        assert get_status_and_reason(mesh.start("main", {})) == STOPPED_ON_REPEAT
    assert payments == ["A"]


@pytest.mark.parametrize(
    ("option", "expected_results", "detail_key"), [("reuse", [1, 1], "reused"), ("release", [1, 2], "released")]
)
def test_reuse_or_release_is_recorded_in_the_timeline_and_survives_a_park(option, expected_results, detail_key):
    with open_mesh(build_graph(pay_twice)) as (mesh, payments):
        run = mesh.start("main", {})
        attention, (first_call,) = run.execution.attention, run.calls
        assert attention.calls == (first_call.id,)
        assert attention.message.count("'pay' with \"A\"") == 2
        run.retry(**{option: True})
        mesh.advance("1h")
        assert run.output == {"results": expected_results}
        assert (run.calls[1].id, run.calls[1].reuses) == (
            attention.held_call,
            first_call.id if option == "reuse" else None,
        )
        assert [event.detail[detail_key] for event in run.events if event.type == "execution.retried"] == [
            [first_call.id]
        ]
    assert len(payments) == expected_results[1]


def test_a_retry_requires_exactly_one_of_reuse_and_release():
    with open_mesh(build_graph(pay_twice, raise_connection_error)) as (mesh, payments):
        run = mesh.start("main", {})
        with pytest.raises(Conflict, match=f"recibo retry {run.id} --reuse.*recibo retry {run.id} --release"):
            run.retry()
        with pytest.raises(InvalidPayload, match="only one"):
            run.retry(reuse=True, release=True)
        assert get_status_and_reason(run) == STOPPED_ON_REPEAT
        run.retry(reuse=True)
        mesh.advance("1h")
        with pytest.raises(Conflict, match="`reuse` does not apply"):
            run.retry(reuse=True)
    assert payments == ["A"]


def test_a_release_applies_to_one_request():
    with open_mesh(build_loop(lambda: pay_twice({}))) as (mesh, payments):
        run = mesh.start("main", {})
        run.retry(release=True)
        mesh.advance("1h")
        assert (get_status_and_reason(run), payments) == (STOPPED_ON_REPEAT, ["A", "A"])


def test_a_reused_effect_is_undone_once():
    async def pay_with_undo(state):
        for _ in range(2):
            await perform(pay, "A", undo=refund)

    with open_mesh(build_graph(pay_with_undo, raise_connection_error)) as (mesh, _):
        run = mesh.start("main", {})
        run.retry(reuse=True)
        assert [call.name for call in run.calls] == ["pay", "pay", "refund"]


def test_a_replay_may_omit_a_request_that_reused_a_result():
    request_counts = [2]

    async def pay_until_success(state):
        for _ in range(request_counts[0]):
            await pay_invoice()
        await delegate(check, "A")
        await sleep("1h")

    with open_mesh(build_graph(pay_until_success)) as (mesh, payments):
        run = mesh.start("main", {})
        run.retry(reuse=True)
        request_counts[0] = 1
        mesh.advance("1h")
        assert (run.status, payments) == ("completed", ["A"])


async def pay_after_checks(check_count):
    for index in range(check_count):
        await delegate(check, str(index))
    await asyncio.create_task(pay_invoice())


async def gather_payments(state):
    await asyncio.gather(pay_after_checks(0), pay_after_checks(3))


async def gather_behind_lock(state):
    lock = asyncio.Lock()

    async def pay_with_lock():
        async with lock:
            await pay_invoice()

    await asyncio.gather(pay_with_lock(), pay_with_lock())


async def start_two_tasks(state):
    first, second = task(pay_after_checks)(0), task(pay_after_checks)(3)
    await first
    await second


async def gather_subgraphs(state):
    async def invoke_after_checks(check_count):
        for index in range(check_count):
            await delegate(check, str(index))
        await build_graph(pay_invoice).compile().ainvoke({})

    await asyncio.gather(invoke_after_checks(0), invoke_after_checks(3))


async def invoke_sequential_steps(state):
    await build_graph(pay_invoice, pay_invoice).compile().ainvoke({})


fan_out = StateGraph(State).add_node("pay", lambda count: blocking(pay_after_checks(count)))
fan_out.add_conditional_edges(START, lambda state: [Send("pay", 0), Send("pay", 3)])
SEPARATE_EFFECTS = {
    "root steps": build_graph(pay_invoice, pay_invoice),
    "subgraph steps": build_graph(invoke_sequential_steps),
    "subgraph Sends": build_graph(fan_out.compile()),
    "gather": build_graph(gather_payments),
    "gather behind a lock": build_graph(gather_behind_lock),
    "gather of subgraphs": build_graph(gather_subgraphs),
    "@tasks": build_graph(start_two_tasks),
    "repeatable": build_loop(lambda: perform(notify, "A")),
}


@parametrize_replay
@pytest.mark.parametrize("name", SEPARATE_EFFECTS)
def test_separate_effects_are_both_applied(name, replay):
    with open_mesh(SEPARATE_EFFECTS[name], replay=replay) as (mesh, payments):
        assert get_status_and_reason(mesh.start("main", {})) == ("completed", None)
    assert payments == ["A", "A"]


def generate_program(rng, depth):
    """Return a coroutine function, the number of its payments, and whether two of them are sequential."""
    if not depth:
        return (pay_invoice, 1, False) if rng.random() < 0.35 else (lambda: delegate(check, "A"), 0, False)
    subprograms, payment_counts, repeat_flags = zip(
        *(generate_program(rng, rng.randrange(depth)) for _ in range(3)), strict=True
    )
    is_sequential = rng.random() < 0.4

    async def run_subprograms(state=None):
        if is_sequential:
            for subprogram in subprograms:
                await subprogram()
        else:
            await asyncio.gather(*(subprogram() for subprogram in subprograms))

    # A distinct name and node distinguish the recorded runs of different `@task`s and subgraphs.
    run_subprograms.__name__ = name = f"part_{rng.getrandbits(32)}"
    subgraph = StateGraph(State).add_node(name, run_subprograms).add_edge(START, name).compile()
    program = rng.choice([run_subprograms, task(run_subprograms), lambda: subgraph.ainvoke({})])
    return program, sum(payment_counts), any(repeat_flags) or (is_sequential and sum(map(bool, payment_counts)) > 1)


@parametrize_replay
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))])
def test_a_generated_program_stops_exactly_if_two_payments_are_sequential(seed, replay):
    program, payment_count, has_repeat = generate_program(random.Random(seed), 3)

    async def run_program(state):
        await program()

    with open_mesh(build_graph(run_program), replay=replay) as (mesh, payments):
        run = mesh.start("main", {})
        assert get_status_and_reason(run) == (STOPPED_ON_REPEAT if has_repeat else ("completed", None))
        while run.status == "needs_attention":
            run.retry(release=True)
        assert (run.status, len(payments)) == ("completed", payment_count)


def test_a_business_key_or_a_retry_policy_needs_no_operator():
    retried = StateGraph(State).add_edge(START, "pay")
    retried.add_node("pay", pay_and_raise, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    with open_mesh(build_loop(lambda: perform(pay, "B", key="B")), retried=retried) as (mesh, payments):
        assert [mesh.start(flow, {}).status for flow in ("main", "retried")] == ["completed", "failed"]
    assert payments == ["B", "A"]


def test_an_effect_that_was_not_applied_can_be_requested_again():
    rejected = Effect("rejected", str, int, approval=Approval(roles=["finance"]))
    with Mesh(flows={"main": build_loop(lambda: perform(rejected, "A"))}, handlers={rejected: lambda *_: 1}) as mesh:
        run = mesh.start("main", {})
        mesh.reject(by="bo")
        mesh.approve(by="bo")
        assert (run.status, [call.state for call in run.calls]) == ("completed", ["failed", "completed"])


def test_a_recorded_request_replays_and_repeatable_changes_no_call_id(monkeypatch):
    with open_mesh(build_graph(pay_twice)) as (mesh, payments):
        with monkeypatch.context() as patch:
            patch.setattr(pay, "repeatable", True)
            run = mesh.start("main", {})
        mesh.advance("1h")
        assert (run.output, payments) == ({"results": [1, 2]}, ["A", "A"])


def build_child(effect=pay, *later_nodes, **options):
    async def perform_effect(state):
        return {"results": [await perform(effect, "A", **options)]}

    return build_graph(perform_effect, *later_nodes)


async def run_grandchild(state):
    return await run_flow("grandchild", {})


@pytest.mark.parametrize(
    ("child", "option", "expected_payments"),
    [
        (build_child(), "reuse", 1),
        (build_child(pay, raise_connection_error), "reuse", 1),
        (build_child(pay, raise_connection_error), "release", 2),
        (build_graph(run_grandchild), "release", 2),
    ],
)
def test_a_loop_around_a_child_that_applied_an_effect_stops(child, option, expected_payments):
    with open_mesh(build_loop(lambda: run_flow("child", {})), child=child, grandchild=build_child()) as (
        mesh,
        payments,
    ):
        run = mesh.start("main", {})
        assert (get_status_and_reason(run), payments) == (STOPPED_ON_REPEAT, ["A"])
        assert "whose child execution applied 'pay'" in run.execution.attention.message
        run.retry(**{option: True})
        assert (run.status, len(payments), len(run.children)) == ("completed", expected_payments, expected_payments)


@pytest.mark.parametrize(
    "child",
    [
        build_graph(raise_connection_error),
        build_child(notify),
        build_child(key="A"),
        build_child(pay, raise_connection_error, undo=refund),
    ],
    ids=["no effect", "repeatable", "business key", "undone"],
)
def test_a_child_that_cannot_repeat_an_effect_runs_again(child):
    with open_mesh(build_loop(lambda: run_flow("child", {})), child=child) as (mesh, _):
        run = mesh.start("main", {})
        assert (run.status, len(run.children)) == ("completed", 2)


def test_an_effect_can_be_declared_repeatable_in_the_workspace(tmp_path):
    workspace_file = tmp_path / "recibo.yaml"
    workspace_file.write_text("{name: shop, effects: {pay: {url: 'http://127.0.0.1:1', repeatable: true}}}")
    with Mesh(workspace_file, flows={"main": build_loop(pay_invoice)}, handlers={pay: lambda *_: 1}) as mesh:
        run = mesh.start("main", {})
        assert (run.status, len(run.calls)) == ("completed", 2)


@pytest.mark.parametrize(
    ("section", "entry", "expected_message"),
    [
        ("effects", {"handler": "handlers:pay"}, "pass repeatable=True to its Effect"),
        ("specialists", {"url": "http://127.0.0.1:1"}, "only an effect can be `repeatable`"),
    ],
)
def test_repeatable_is_rejected_where_it_does_not_apply(section, entry, expected_message):
    with pytest.raises((ValueError, UsageError), match=expected_message):
        Workspace.model_validate({"name": "shop", section: {"pay": entry | {"repeatable": True}}})
