"""Flows for the outbox, and a transactional effect that a test can block on each side of each commit."""

import dataclasses
import os
from typing import Any, TypedDict

import psycopg
from kit import Job, call_external_service, flow
from langgraph.graph import START, StateGraph

from recibo import Effect, perform, postgres_effect, wait_for

credit = Effect("credit", str, int, backoff=0.05)


async def pass_gate(tag, stage):
    await call_external_service("credit", "node", Job(tag=f"{tag}/{stage}"))


@postgres_effect(credit, connect=lambda: psycopg.AsyncConnection.connect(os.environ["TARGET_DATABASE_URL"]))
async def insert_credit(tag, ctx, connection):
    cursor = await connection.execute("insert into credits (tag) values (%s) returning id", (tag,))
    await pass_gate(tag, "before commit")
    return (await cursor.fetchone())[0]


async def apply_credit(tag, ctx):
    credit_id = await insert_credit.handle(tag, ctx)
    await pass_gate(tag, "after commit")
    return credit_id


async def look_up_credit(tag, ctx):
    await pass_gate(tag, "before fence")
    credit_id = await insert_credit.lookup(tag, ctx)
    await pass_gate(tag, "after fence")
    return credit_id


handle_credit = dataclasses.replace(insert_credit, handle=apply_credit, lookup=look_up_credit)


class CreditState(TypedDict, total=False):
    tag: str
    options: dict[str, Any]
    credit_id: int


@flow
def crediting():
    async def apply(state):
        return {"credit_id": await perform(Effect("credit", str, int, **state["options"]), state["tag"])}

    return StateGraph(CreditState).add_node(apply).add_edge(START, "apply")


class CollectionState(TypedDict, total=False):
    signal_count: int
    padding: str
    payloads: list[int]


@flow
def collecting():
    async def collect(state):
        return {"payloads": [await wait_for("item", int) for _ in range(state["signal_count"])]}

    return StateGraph(CollectionState).add_node(collect).add_edge(START, "collect")
