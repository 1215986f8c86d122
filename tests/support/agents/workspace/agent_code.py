"""The flows of the agent tests, and the tools, hooks and drivers that their agents refer to."""

import asyncio
from dataclasses import replace
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph
from pydantic import BaseModel

from recibo import Approval, Capability, Context, Effect, delegate, effect, perform, specialist
from recibo.plans.turns import Turn, create_untyped_capability


class State(TypedDict, total=False):
    agent: str
    tasks: list[Any]
    answers: list[Any]


class Verdict(BaseModel):
    score: int


class Refund(BaseModel):
    """Gives money back."""

    amount: int


def build_single_node_graph(node):
    return StateGraph(State).add_node("ask", node).add_edge(START, "ask")


@build_single_node_graph
async def ask(state):
    agent = Capability(state["agent"], Any, Any, backoff=0.05)
    return {"answers": await asyncio.gather(*(delegate(agent, task) for task in state["tasks"]))}


@build_single_node_graph
async def expire(state):
    return {"answers": [await delegate(Capability(state["agent"], Any, Any, timeout=4, attempts=1), state["tasks"][0])]}


@build_single_node_graph
async def vote(state):
    vote_result = await delegate(create_untyped_capability(state["agent"]), Turn(task="vote", options=("yes", "no")))
    return {"answers": [vote_result.choice]}


@build_single_node_graph
async def pay(state):
    await perform(Effect("bank", dict, str), {"tool": "pay", "arguments": {}})


@specialist(Capability("double", int, int))
def double(number, ctx):
    return 2 * number


@effect(Effect("refund", Refund, str, approval=Approval(roles=["officer"], editable=["amount"])))
def refund(order, ctx):
    return f"Refunded {order.amount}."


def divide(number: int, ctx: Context, by: int = 2) -> dict:
    """Divides a number."""
    return {"quotient": number // by, "conversation": ctx.conversation_id}


class RecordingHook:
    def before_turn(self, turn):
        return replace(turn, messages=[*turn.messages, {"role": "user", "content": "Be brief."}], tools=())

    async def after_event(self, turn, event):
        turn.ctx.progress(event.type)

    def on_error(self, turn, error):
        return f"Sorry: {type(error).__name__}"


class EchoDriver:
    async def reply(self, turn):
        return turn.text


class MissingIdDriver:
    """Returns tool calls without ids, as some local models do."""

    async def reply(self, turn):
        if turn.messages[-1]["role"] != "tool":
            return {"tool_calls": [{"function": {"name": "divide", "arguments": '{"number": 4}'}}] * 2}
        turn.ctx.progress(" ".join(message["tool_call_id"] for message in turn.messages[-2:]))
        return "Done."


class ListMemory:
    def __init__(self):
        self.entries = []

    async def context(self, turn):
        return [{"role": "user", "content": f"{len(self.entries)} entries"}]

    async def save(self, turn, answer):
        self.entries.append(answer)


class RedactingInterceptor:
    def after_step(self, step, output):
        return output.replace("4111", "****")


def is_polite(output):
    return "rude" not in output


class MisspelledHook:
    def before_trun(self, turn):
        return turn

    def on_error(self, turn, error):
        return None
