"""The in-memory store and PostgreSQL return the same rows for every statement that both implement."""

import contextlib
import random
import re
from collections import Counter
from itertools import combinations
from types import NoneType
from typing import get_type_hints
from unittest import mock

import pytest

from recibo import Breaker, NonRetryable, Policy, governed, perform
from recibo.testing import NotDeterministic
from recibo_contracts.errors import Conflict
from recibo_orchestrator.langgraph_integration import checkpointer
from recibo_orchestrator.scheduling import execution_manager
from recibo_testing.in_memory.implementations import IMPLEMENTATIONS
from tests.support.specialist_effects.flows import FLOWS as SPECIALIST_FLOWS
from tests.support.specialist_effects.flows import clerk
from tests.support.testing_kit.exact_input import EXACT_FLOWS, run_early_signal_scenario
from tests.support.testing_kit.flows import EFFECTS, FLOWS, Bank, Order, build_sequential_graph, pay, run_step
from tests.support.testing_kit.format_1 import TAG_FLOWS, run_format_1_tag_scenario
from tests.support.testing_kit.stores import CustomStoreMesh, DifferentialStore, normalize_rows


def generate_step(rng, depth=0):
    options = {"undo": True} if rng.random() < 0.5 else {}
    options |= {"key": rng.choice("kl")} if rng.random() < 0.3 else {}
    simple_steps = [
        *([name, rng.choice("ab"), options] for name in EFFECTS),
        ["double", rng.randrange(3)],
        ["sleep", rng.choice([0, 60, "1d"])],
        ["wait", "n", {"timeout": rng.choice([None, "1h"])}],
        ["ask", "?", {"expires": rng.choice([None, "2d"])}],
        ["record"],
    ]
    kind = rng.choice(["simple"] * 6 + ["child", "together", "try"]) if depth < 2 else "simple"
    if kind == "simple":
        return rng.choice(simple_steps)
    return [kind, generate_step(rng, depth + 1) if kind == "try" else generate_steps(rng, depth + 1)]


def generate_steps(rng, depth=0):
    return [generate_step(rng, depth) for _ in range(rng.randint(1, 3))]


def expect_error_if(condition, error_type, pattern):
    return pytest.raises(error_type, match=pattern) if condition else contextlib.nullcontext()


def has_ended(run):
    return run.execution.ended_at is not None


def run_random_action(rng, mesh, bank, runs, signal_keys):
    def start_execution():
        options = {"conversation_id": [None, None, "c"], "delay": [None, None, 60], "deadline": [None, None, "2d"]}
        options = {name: rng.choice(values) for name, values in options.items()}
        flow = rng.choice(["steps", "steps", "fan", "nested"])
        conversation_flows = {run.execution.flow for run in runs if run.execution.conversation_id == "c"}
        with expect_error_if(
            options["conversation_id"] and conversation_flows - {flow}, Conflict, "belongs to the flow"
        ):
            runs.append(mesh.start(flow, {"steps": generate_steps(rng)}, **options))

    def answer_questions():
        for _ in range(2):
            for question in mesh.questions[:1]:
                if question.kind == "question":
                    mesh.answer(1, question)
                elif rng.random() < 0.2:
                    mesh.reject(question)
                else:
                    mesh.approve(question, by="ana", edits=rng.choice([None, {"amount": 5}]))
                    mesh.approve(question.id, by="bo", roles=question.roles)

    def resolve_call():
        for call in [call for call in run.calls if call.state == "in_doubt" or call.alert][:1]:
            outcome, output = rng.choice([("not_applied", None), ("applied", "ok")])
            mesh.resolve(outcome, call, output=output, attempts=call.attempts)

    def set_failing_handlers():
        bank.failing_names = set(rng.sample(["a", "double", "refund"], rng.randrange(3)))

    def cancel_execution():
        with expect_error_if(run.status in ("completed", "failed"), Conflict, "has already"):
            run.cancel()

    def retry_execution():
        # Whether a failed execution can be retried depends on its conversation, its undo and its parent.
        if run.status != "failed":
            with pytest.raises(Conflict, match=r"is final|hasn't failed|has ended permanently"):
                run.retry()
            return
        try:
            run.retry()
        except Conflict as error:
            if not re.search("is not the latest|has undone effects|The parent of", str(error)):
                raise

    def send_signal():
        key = rng.choice([None, f"key-{rng.randrange(2)}"])
        is_duplicate = (run.id, key) in signal_keys
        with expect_error_if(has_ended(run) and not is_duplicate, Conflict, "cannot receive a signal"):
            run.signal("n", 1, key=key)
            if key:
                signal_keys.add((run.id, key))

    def advance_clock():
        mesh.advance(rng.choice([1, 60, "1h", "1d"]))

    def lose_reply():
        mesh.lose_reply(rng.choice([*EFFECTS, "refund"]))

    if not runs:
        return start_execution()
    run = rng.choice(runs[-4:])
    run = rng.choice([run, *run.children])
    weights = {start_execution: 3, answer_questions: 2, resolve_call: 2, retry_execution: 2, advance_clock: 2}
    weights |= dict.fromkeys([set_failing_handlers, cancel_execution, lose_reply, send_signal], 1)
    return rng.choices(list(weights), list(weights.values()))[0]()


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 30))])
def test_both_stores_return_the_same_rows_for_random_actions(seed, server, whole_seconds):
    rng, bank, store, runs, signal_keys = random.Random(seed), Bank(), DifferentialStore(server), [], set()
    with CustomStoreMesh(store, flows=FLOWS, handlers=bank.build_handlers(), replay=seed % 4 > 0) as mesh:
        for _ in range(50):
            run_random_action(rng, mesh, bank, runs, signal_keys)
            assert store.differences == []
        for run in runs:
            assert run.events[0].type == "execution.accepted"
            assert has_ended(run) == (run.status in ("completed", "failed", "cancelled"))
    assert store.differences == []


def start_steps(mesh, *steps, **options):
    return mesh.start("steps", {"steps": steps}, **options)


def run_conversation_scenario(mesh, bank):
    first = start_steps(mesh, ["ask", "?"], conversation_id="c")
    second = start_steps(mesh, ["record"], conversation_id="c", delay=60, deadline="1d", if_busy="cancel")
    mesh.advance(60)
    assert (first.status, second.status) == ("cancelled", "completed")


def run_signal_scenario(mesh, bank):
    run = start_steps(mesh, ["wait", "n"], delay=1)
    mesh.advance(1)
    for _ in range(2):
        run.signal("n", 7, key="once")
    assert run.output["results"] == [7]


def run_business_key_scenario(mesh, bank):
    rejected, second, third = (start_steps(mesh, ["wire", "a", {"key": "k"}]) for _ in range(3))
    mesh.reject(rejected)
    mesh.approve(by="ana", edits={"amount": 2})
    mesh.approve(by="bo", roles=["officer"])
    assert second.output["results"] == third.output["results"] == ["wire:a:2"]


def run_stricter_worker_scenario(mesh, bank):
    run = start_steps(mesh, ["wire-with-lax-rule", "a"])
    mesh.approve(by="ana", edits={"ref": "b"})
    assert [(question.payload["ref"], question.revision) for question in run.questions] == [("a", 2)]
    mesh.approve(by="ana")
    assert [(len(question.votes), question.needed) for question in run.questions] == [(1, 2)]
    mesh.approve(by="bo")
    assert run.output["results"] == ["wire:a:1"]


def run_child_scenario(mesh, bank):
    bank.failing_names = {"b"}
    run = start_steps(mesh, ["child", [["pay", "b"], ["pay", "a", {"undo": True, "key": "l"}], ["sleep", "1d"]]])
    bank.failing_names = set()
    run.retry()
    run.cancel()
    assert run.children[0].execution.undo == "done"


def run_undo_scenario(mesh, bank):
    run = start_steps(mesh, ["pay", "a", {"undo": True}], ["break"])
    assert run.events[-1].type == "execution.undone"


def run_key_cycle_scenario(mesh, bank):
    def acquire_then_request(first, second):
        steps = (
            ["pay", first, {"undo": True, "key": first}],
            ["sleep", 1],
            ["child", [["pay", second, {"key": second}]]],
        )
        return start_steps(mesh, *steps)

    cancelled, _ = acquire_then_request("a", "b"), acquire_then_request("b", "a")
    mesh.advance(1)
    assert cancelled.children[0].execution.attention.reason == "key_cycle"
    cancelled.cancel()
    mesh.release_key(cancelled)
    assert start_steps(mesh, ["pay", "a", {"key": "a"}]).status == "completed"


def run_failed_turn_scenario(mesh, bank):
    start_steps(mesh, ["pay", "a"], ["break"], conversation_id="c")
    start_steps(mesh, ["pay", "a"], ["pay-as-tool", "a"], conversation_id="c")
    assert bank.log == [("pay", "a", 1)]


def run_subgraph_scenario(mesh, bank):
    run = mesh.start("nested", {"steps": [["double", 2]]})
    mesh.answer("yes")
    assert run.output["results"] == [[4], "yes"]


def run_own_thread_scenario(mesh, bank):
    assert mesh.start("own-thread", {"steps": []}).output["results"] == [1]


def run_format_1_step_scenario(mesh, bank):
    with mock.patch.object(checkpointer, "FORMAT_METADATA_KEY", "other"):
        run = mesh.start("nested", {"steps": [["double", 2]]})
    mesh.answer("yes")
    assert run.output["results"] == [[4], "yes"]


def run_large_input_scenario(mesh, bank):
    assert start_steps(mesh, ["measure", "x" * 300_000]).output["results"] == ["X" * 300_000]


async def double_with_breaker(state):
    with governed(policies=[Policy(breaker=Breaker(failures=1, reset="1h"))]):
        return {"results": [await run_step("double", 1)]}


def run_breaker_scenario(mesh, bank):
    bank.failing_names = {"double"}
    run = mesh.start("breaker")
    mesh.advance("1m")
    assert run.error.category == "circuit_open"


def run_admission_scenario(mesh, bank):
    run = start_steps(mesh, ["together", [["double", number] for number in range(70)]])
    assert run.output["results"] == [list(range(0, 140, 2))]


def run_withdrawal_scenario(mesh, bank):
    run = start_steps(mesh, ["race", [["sleep", 60], ["wire", "a"], ["wait", "m"]]], ["wait", "m"])
    mesh.advance(60)
    assert run.questions == []
    run.signal("m", 1)
    assert run.output["results"] == [None, 1]
    run = start_steps(
        mesh, ["race", [["wait", "m"], ["wait", "n"]]], ["together", [["wait", "m"], ["wait", "n"]]], delay=1
    )
    for name in "mnmn":
        run.signal(name, 1)
    mesh.advance(1)
    assert run.output["results"] == [1, [1, 1]]


def run_shared_payload_scenario(mesh, bank):
    text = random.Random(0).randbytes(3000).hex()
    run = start_steps(mesh, ["child", [["wire", text]]], ["record"])
    mesh.approve(by="ana", edits={"amount": 2})
    mesh.approve(by="bo")
    assert run.output["results"][0] == [f"wire:{text}:2"]


def run_nested_call_scenario(mesh, bank):
    run = start_steps(mesh, ["specialist", "a"])
    assert run.execution.attention.reason == "repeated"
    run.retry(reuse=True)
    assert run.output["results"] == [["pay:a:1", "pay:a:1"]]


def run_retried_delegation_scenario(server, workspace_file):
    """Return the store. The scenario needs its own workspace, in which the specialist's entry lists its effect."""
    workspace_file.write_text(
        "{name: test, specialists: {clerk: {handler: 'm:h', effects: [pay]}}, effects: {pay: {handler: 'm:h'}}}"
    )
    refs, store = iter("ab"), DifferentialStore(server)

    async def handle_task(task, ctx):
        await perform(pay, Order(ref=next(refs)))
        raise NonRetryable("No answer.")

    options = {"flows": SPECIALIST_FLOWS, "handlers": {**Bank().build_handlers(), clerk: handle_task}, "replay": False}
    with CustomStoreMesh(store, workspace=workspace_file, **options) as mesh, pytest.raises(NotDeterministic):
        mesh.start("retry", {})
    return store


SCENARIOS = [
    run_nested_call_scenario,
    run_withdrawal_scenario,
    run_conversation_scenario,
    run_signal_scenario,
    run_early_signal_scenario,
    run_business_key_scenario,
    run_stricter_worker_scenario,
    run_child_scenario,
    run_undo_scenario,
    run_key_cycle_scenario,
    run_format_1_tag_scenario,
    run_failed_turn_scenario,
    run_subgraph_scenario,
    run_own_thread_scenario,
    run_format_1_step_scenario,
    run_large_input_scenario,
    run_shared_payload_scenario,
    run_breaker_scenario,
    run_admission_scenario,
]


def test_every_statement_of_the_memory_store_is_compared(server, whole_seconds, monkeypatch, tmp_path):
    # Run `list_owned_executions` on every acquisition, not at wall-clock intervals.
    monkeypatch.setattr(execution_manager, "POLL_INTERVAL_SECONDS", 0)
    flows, row_counts = (
        FLOWS | TAG_FLOWS | EXACT_FLOWS | {"breaker": build_sequential_graph(double_with_breaker)},
        Counter(),
    )
    for run_scenario in SCENARIOS:
        # With 70 calls, replaying the node or comparing the tables after each call would take quadratic time.
        is_small = run_scenario is not run_admission_scenario
        bank, store = Bank(), DifferentialStore(server, compare_tables=is_small)
        with CustomStoreMesh(store, flows=flows, handlers=bank.build_handlers(), replay=is_small) as mesh:
            run_scenario(mesh, bank)
        assert store.differences == [], run_scenario.__name__
        row_counts.update(store.row_counts)
    store = run_retried_delegation_scenario(server, tmp_path / "recibo.yaml")
    assert store.differences == []
    row_counts.update(store.row_counts)
    assert row_counts.keys() == IMPLEMENTATIONS.keys() | {"checkpoint"}
    queries = {name for name, function in IMPLEMENTATIONS.items() if get_type_hints(function)["return"] is not NoneType}
    assert {name for name in queries if row_counts[name] == 0} == set()


def test_rows_that_differ_in_a_falsy_column_are_not_equal():
    for first, second in combinations([{}, *({"next": value} for value in (0, "", False, None, []))], 2):
        assert normalize_rows("get_due_work", [first]) != normalize_rows("get_due_work", [second])
