"""Nodes that stop waiting for a call. The input's `value` is the timeout in seconds."""

import asyncio
import time
from typing import Any

from flow_helpers import build_sequence, perform_payment, reach_pause_point, send_node_request
from kit import Job, flow, pay_approved

from recibo import perform, wait_for


@flow
def approval_with_timeout():
    async def pay_or_fall_back(state):
        tag = state["tag"]
        try:
            async with asyncio.timeout(state["value"]):
                await perform(pay_approved, Job(tag=f"{tag}/approved"))
            label = "approved"
        except TimeoutError:
            label = await perform_payment(tag, "fallback")
        await reach_pause_point(tag)
        return {"log": [label]}

    return build_sequence(pay_or_fall_back)


@flow
def approval_with_sleep():
    async def pay_or_fall_back(state):
        payment = asyncio.create_task(perform(pay_approved, Job(tag=f"{state['tag']}/approved")))
        timer = asyncio.create_task(asyncio.sleep(state["value"]))
        await asyncio.wait([payment, timer], return_when=asyncio.FIRST_COMPLETED)
        return {"log": [await perform_payment(state["tag"], "fallback") if payment.cancel() else "approved"]}

    return build_sequence(pay_or_fall_back)


@flow
def payment_with_cancellation():
    async def pay_or_fall_back(state):
        tag = state["tag"]
        payment, signal = (
            asyncio.create_task(perform_payment(tag, "first")),
            asyncio.create_task(wait_for("cancel-payment", Any)),
        )
        await asyncio.wait([payment, signal], return_when=asyncio.FIRST_COMPLETED)
        if not payment.cancel():
            return {"log": [payment.result()]}
        await send_node_request(tag, "cancelled")
        return {"log": [await perform_payment(tag, "fallback")]}

    return build_sequence(pay_or_fall_back)


@flow
def signal_with_timeout():
    async def wait_twice(state):
        try:
            return {"log": [await asyncio.wait_for(wait_for("number", int), state["value"])]}
        except TimeoutError:
            await reach_pause_point(state["tag"])
            return {"log": ["timeout", await wait_for("number", int)]}

    return build_sequence(wait_twice)


@flow
def plain_work_beside_a_wait():
    async def work_then_wait(state):
        signal = asyncio.create_task(wait_for("never", Any))
        process = await asyncio.create_subprocess_exec("sleep", str(state["value"]), stdout=asyncio.subprocess.PIPE)
        await process.communicate()
        await asyncio.to_thread(time.sleep, state["value"] / 2)
        await perform_payment(state["tag"], "after-work")
        return {"log": [await signal]}

    return build_sequence(work_then_wait)


@flow
def stall_beside_a_wait():
    async def stall_and_return(state):
        signal = asyncio.create_task(wait_for("never", Any))
        await perform_payment(state["tag"], "first")
        time.sleep(state["value"])  # An overloaded orchestrator stalls between a result and the code that awaits it.
        for _ in range(8):
            await asyncio.sleep(0)
        signal.cancel()
        return {"log": ["returned"]}

    return build_sequence(stall_and_return)
