"""Contracts and handlers for test workspaces. Each handler calls the fake external service and obeys its response."""

import asyncio
import os
import signal
import time
from typing import Any

import aiohttp
from pydantic import BaseModel

from recibo import Approval, Capability, Effect, NonRetryable, NotApplied, RetryAfter, effect, specialist


class Job(BaseModel, frozen=True):
    tag: str
    value: Any = None


class Done(BaseModel, frozen=True):
    tag: str
    value: Any = None
    serial: int
    """The serial number of the external service request that produced this result."""


work = Capability("work", Job, Done, backoff=0.05)
pay = Effect("pay", Job, Done, backoff=0.05)
pay_again = Effect("pay-again", Job, Done, backoff=0.05, idempotent=True)
pay_lookup = Effect("pay-lookup", Job, Done, backoff=0.05, settles_within=1)
pay_approved = Effect("pay-approved", Job, Done, backoff=0.05, approval=Approval(roles=["officer"]))

_session = None


async def call_external_service(name, action, job, ctx=None):
    """Send `job` to the fake external service, and act on its response.

    Graph nodes call this too, with the action "node", so that a test can count or block their runs.
    """
    global _session
    _session = _session or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    request = {"name": name, "action": action, "tag": job.tag, "value": job.value, "pid": os.getpid()}
    if ctx:
        request |= {"key": ctx.idempotency_key, "attempt": ctx.attempt, "call": ctx.delegation_id}
        request |= {"execution": ctx.execution_id, "conversation": ctx.conversation_id}
    async with _session.post(os.environ["TARGET_URL"], json=request) as response:
        instruction = await response.json()
    match instruction["do"]:
        case "fail":
            raise RuntimeError(instruction["message"])
        case "give_up":
            raise NonRetryable(instruction["message"])
        case "not_applied":
            raise NotApplied(instruction["message"], retry=instruction["retry"])
        case "wait":
            raise RetryAfter(instruction["seconds"])
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "block":
            time.sleep(instruction["seconds"])
        case "sleep":
            await asyncio.sleep(instruction["seconds"])
    return instruction["result"]


def _create_handler(name, action):
    async def handle(job, ctx):
        return await call_external_service(name, action, job, ctx)

    return handle


handle_work = specialist(work)(_create_handler("work", "work"))
handle_pay = effect(pay)(_create_handler("pay", "apply"))
handle_pay_again = effect(pay_again)(_create_handler("pay-again", "apply_once"))
handle_pay_lookup = effect(pay_lookup, lookup=_create_handler("pay-lookup", "lookup"))(
    _create_handler("pay-lookup", "apply")
)
handle_pay_approved = effect(pay_approved)(_create_handler("pay-approved", "apply"))


def flow(build):
    """Replace the function `build` with its graph. `Cluster` declares the function `a_b` as the flow `a-b`."""
    return build()
