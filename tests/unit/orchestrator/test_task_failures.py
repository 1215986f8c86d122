"""A `@task` exception that the node caught is replayed after a park. The task runs again only on a retry."""

from typing import TypedDict

import pytest
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, interrupt

from recibo import ask, perform
from recibo.testing import Mesh, NotDeterministic
from tests.support.chat.flows import Bank, Payment, pay


class State(TypedDict, total=False):
    result: str


def build_graph(errors, wait, *, applies_effect=False, **options):
    """Return a graph whose `@task` raises the next of `errors` on each run, and succeeds once none remain."""

    @task
    async def fetch_quote():
        if applies_effect:
            await perform(pay, Payment(invoice="A"))
        if errors:
            raise errors.pop(0)
        return "quote"

    async def review(state):
        try:
            result = await fetch_quote()
        except OSError as error:
            result = f"{type(error).__name__}: {error}"
        await wait(result)
        return {"result": result}

    return StateGraph(State).add_node(review, **options).add_edge(START, "review")


async def wait_with_ask(result):
    await ask("Go on?", str)


async def wait_with_interrupt(result):
    interrupt("Go on?")


@pytest.mark.parametrize(
    ("wait", "replay", "applies_effect"),
    [(wait_with_ask, True, False), (wait_with_ask, True, True), (wait_with_interrupt, False, True)],
)
def test_a_replay_gets_the_recorded_failure(wait, replay, applies_effect):
    bank, graph = Bank(), build_graph([ConnectionError("refused")], wait, applies_effect=applies_effect)
    with Mesh(flows={"flow": graph}, handlers=bank.build_handlers(), replay=replay) as mesh:
        run = mesh.start("flow")
        mesh.answer("yes")
        assert (run.output, len(bank.transfers)) == ({"result": "ConnectionError: refused"}, applies_effect)


@pytest.mark.parametrize("retry_policy", [None, RetryPolicy(initial_interval=0, jitter=False)])
def test_a_retry_of_the_node_runs_the_task_again(retry_policy):
    async def wait_and_check(result):
        await wait_with_ask(result)
        if result != "quote":
            raise ConnectionError(result)

    with Mesh(flows={"flow": build_graph([ConnectionError()], wait_and_check, retry_policy=retry_policy)}) as mesh:
        run = mesh.start("flow")
        mesh.answer("yes")
        if retry_policy is None:
            assert run.status == "failed"
            run.retry()
        assert run.output == {"result": "quote"}


def build_unstorable_error():
    error = ConnectionError("refused")
    error.connection = object()
    return error


def test_a_failure_that_cannot_be_stored_may_recur():
    with Mesh(flows={"flow": build_graph([build_unstorable_error()] * 2, wait_with_ask)}) as mesh:
        run = mesh.start("flow")
        mesh.answer("yes")
        assert run.output == {"result": "ConnectionError: refused"}


def test_a_failure_that_cannot_be_stored_and_does_not_recur_stops_the_execution():
    with Mesh(flows={"flow": build_graph([build_unstorable_error()], wait_with_ask)}) as mesh:
        run = mesh.start("flow")
        with pytest.raises(NotDeterministic, match="This time it succeeded"):
            mesh.answer("yes")
        run.retry()
        assert run.output == {"result": "quote"}
