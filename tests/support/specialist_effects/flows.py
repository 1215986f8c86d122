"""A specialist whose handler a test replaces, and flows that delegate to it."""

import asyncio
import contextlib
from typing import Any

from recibo import Approval, CallFailed, Capability, Policy, delegate, governed, perform
from recibo._internal.runtime_protocol import requested_by_model
from tests.support.chat.flows import Payment, pay
from tests.support.testing_kit.flows import build_sequential_graph

clerk = Capability("clerk", Any, Any, attempts=2, backoff=0)
PAYMENT = Payment(invoice="A")


class Clerk:
    """The specialist's handler. It counts its runs, and calls `work(ctx)`."""

    def __init__(self):
        self.run_count = 0
        self.work = None

    async def handle(self, input, ctx):
        self.run_count += 1
        return await self.work(ctx)


async def delegate_once(state):
    return {"results": [await delegate(clerk, "task")]}


async def report_failure(state):
    try:
        return await delegate_once(state)
    except CallFailed as error:
        return {"results": [type(error).__name__, [name for name, _ in error.applied_effects], error.message]}


async def retry_delegation(state):
    with contextlib.suppress(CallFailed):
        return await delegate_once(state)
    return await delegate_once(state)


async def delegate_twice(state):
    return {"results": [await delegate(clerk, "first"), await delegate(clerk, "second")]}


async def delegate_in_parallel(state):
    return {"results": await asyncio.gather(delegate(clerk, "first"), delegate(clerk, "second"))}


async def delegate_then_call_tool(state):
    await delegate(clerk, "task")
    with requested_by_model.set(True):
        return {"results": [await perform(pay, PAYMENT)]}


async def delegate_with_timeout(state):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(3600):
            return await delegate_once(state)
    return {"results": ["timeout"]}


async def raise_error(state):
    raise RuntimeError("The step failed.")


def create_governed_node(policy):
    async def delegate_under_policy(state):
        with governed(policies=[policy]):
            return await report_failure(state)

    return delegate_under_policy


FLOWS = {
    "once": build_sequential_graph(delegate_once),
    "report": build_sequential_graph(report_failure),
    "retry": build_sequential_graph(retry_delegation),
    "twice": build_sequential_graph(delegate_twice),
    "parallel": build_sequential_graph(delegate_in_parallel),
    "then-tool": build_sequential_graph(delegate_then_call_tool),
    "then-fail": build_sequential_graph(delegate_once, raise_error),
    "timeout": build_sequential_graph(delegate_with_timeout),
    "approval-policy": build_sequential_graph(
        create_governed_node(Policy(calls=["pay"], approval=Approval(["treasurer"])))
    ),
    "allow-policy": build_sequential_graph(create_governed_node(Policy(allow=["clerk"]))),
}
