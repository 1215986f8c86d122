"""A retry that starts while the earlier attempt's effect is unsettled is not applied as a concurrent request."""

import asyncio
import contextlib

import pytest

from recibo import Approval, CallFailed, Effect, NotApplied, ask, perform
from recibo.testing import Mesh
from tests.support.effects.repeated_requests import build_graph, pay, raise_connection_error

wire = Effect("wire", str, int, approval=Approval(roles=["finance"]))


@contextlib.contextmanager
def start_node(node):
    """Yield a test mesh, its execution of `node`, and the list of the inputs that `wire` applied."""
    payments = []

    def record_payment(invoice, ctx):
        payments.append(invoice)
        return len(payments)

    with Mesh(flows={"main": build_graph(node)}, handlers={wire: record_payment}) as mesh:
        yield mesh, mesh.start("main", {}), payments


def approve_all(mesh):
    while mesh.questions:
        mesh.approve(mesh.questions[0], by="bo")


async def retry_shielded_call(state):
    for timeout_seconds in (60, None):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(perform(wire, "A")), timeout_seconds)


async def retry_after_wait_timeout(state):
    for timeout_seconds in (60, None):
        await asyncio.wait([asyncio.create_task(perform(wire, "A"))], timeout=timeout_seconds)


async def retry_after_failed_call(state):
    for is_first_attempt in (True, False):
        with contextlib.suppress(CallFailed):
            payment = asyncio.create_task(perform(wire, "A"))
            if is_first_attempt:
                await ask("Which account?", str, roles=["finance"], expires="1m")
            await payment


@pytest.mark.parametrize("node", [retry_shielded_call, retry_after_wait_timeout, retry_after_failed_call])
def test_a_retry_after_a_timeout_or_a_failed_call_stops_once_the_unsettled_effect_is_applied(node):
    with start_node(node) as (mesh, run, payments):
        mesh.advance("2m")
        approve_all(mesh)
        assert payments == ["A"]
        assert run.execution.attention.reason == "repeated"
        run.retry(reuse=True)
        assert (run.status, payments) == ("completed", ["A"])


def test_only_one_of_two_waiting_retries_replaces_an_effect_that_was_not_applied():
    async def retry_failing_gather(state):
        for sibling in (raise_connection_error, raise_connection_error, lambda: asyncio.sleep(0)):
            with contextlib.suppress(ConnectionError):
                await asyncio.gather(perform(pay, "A"), sibling())

    attempts = []

    def reject_first_payment(invoice, ctx):
        attempts.append(invoice)
        if len(attempts) == 1:
            raise NotApplied("The account is locked.", retry=False)
        return len(attempts)

    flows = {"main": build_graph(retry_failing_gather)}
    with Mesh(flows=flows, handlers={pay: reject_first_payment}, replay=False) as mesh:
        run = mesh.start("main", {})
        assert attempts == ["A", "A"]
        assert run.execution.attention.reason == "repeated"


def test_retry_with_reuse_deduplicates_when_the_replay_makes_both_requests_concurrently():
    is_concurrent = False

    async def pay_twice(state):
        if is_concurrent:
            return {"results": await asyncio.gather(perform(wire, "A"), perform(wire, "A"))}
        return {"results": [await perform(wire, "A"), await perform(wire, "A")]}

    with start_node(pay_twice) as (mesh, run, payments):
        approve_all(mesh)
        is_concurrent = True
        run.retry(reuse=True)
        approve_all(mesh)
        assert (run.output, payments) == ({"results": [1, 1]}, ["A"])
