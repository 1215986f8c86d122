"""A dispute flow: reserve the merchant's funds, then refund the customer from the reservation."""

from decimal import Decimal
from typing import TypedDict

from langgraph.graph import START, StateGraph
from terms import Claim, Refund, refund, release, reserve

from recibo import perform


class State(TypedDict, total=False):
    order: str
    amount: Decimal
    reservation: int
    refunded: Decimal


async def set_aside(state: State) -> State:
    reserved = await perform(reserve, Claim(order=state["order"], amount=state["amount"]), undo=release)
    return {"reservation": reserved.reservation}


async def pay(state: State) -> State:
    """Pay the refund. A rejection or an expiry raises here, which fails the execution and releases the reservation."""
    requested = Refund(order=state["order"], amount=state["amount"], reservation=state["reservation"])
    applied = await perform(refund, requested, with_input=True)
    return {"refunded": applied.input.amount}


graph = StateGraph(State, input_schema=Claim).add_sequence([set_aside, pay]).add_edge(START, "set_aside")
