from typing import Any, TypedDict

from kit import Done, Job, flow, pay, pay_again
from langgraph.graph import START, StateGraph

from recibo import Approval, Effect, ask, perform

pay_after_two_votes = Effect("pay", Job, Done, approval=Approval(roles=["officer"], count=2, editable=["value"]))


class State(TypedDict, total=False):
    tag: str
    value: Any


def build_payment_graph(contract):
    async def send_payment(state):
        return {"value": (await perform(contract, Job(tag=state["tag"], value=state.get("value")))).value}

    return StateGraph(State).add_node(send_payment).add_edge(START, "send_payment").compile()


@flow
def approved():
    return build_payment_graph(pay_after_two_votes)


@flow
def queued():
    return build_payment_graph(pay)


@flow
def direct():
    return build_payment_graph(pay_again)


@flow
def question():
    async def ask_for_value(state):
        return {"value": await ask("Which account?", str, roles=["officer"])}

    return StateGraph(State).add_node(ask_for_value).add_edge(START, "ask_for_value").compile()
