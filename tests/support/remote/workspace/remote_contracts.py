"""Contracts for the remotes, and a flow that calls any of them."""

from decimal import Decimal
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph
from pydantic import BaseModel, Field

from recibo import CallFailed, Capability, Effect, delegate, perform


class Job(BaseModel):
    tag: str
    script: list[Any] = []
    """The remote's behaviour for each successive request with this tag. Later requests succeed."""
    number: int = 0


class Done(BaseModel):
    tag: str
    serial: int
    fee: Decimal | None = Field(None, exclude_if=lambda fee: fee is None)


quote = Capability("quote", Job, Done, attempts=2, backoff=0)
expiring = Capability("expiring", Job, Done, attempts=2, backoff=0, timeout=1.5)
slow_retry = Capability("slow-retry", Job, Done, backoff=30)
pay = Effect("pay", Job, Done, attempts=2, backoff=0)
pay_expiring = Effect("pay-expiring", Job, Done, backoff=0, timeout=1.5)
pay_idempotent = Effect("pay-idempotent", Job, Done, backoff=0, idempotent=True)
pay_lookup = Effect("pay-lookup", Job, Done, attempts=1, settles_within=60)
pay_nothing = Effect("pay-nothing", Job, type(None))
pay_untyped = Effect("pay-untyped", Job, Any, backoff=0, settles_within=60)
CONTRACTS = {
    contract.name: contract
    for contract in (
        quote,
        expiring,
        slow_retry,
        pay,
        pay_expiring,
        pay_idempotent,
        pay_lookup,
        pay_nothing,
        pay_untyped,
    )
}


class State(TypedDict, total=False):
    to: str
    job: Job
    done: Any
    category: str
    message: str


async def call(state: State) -> State:
    contract = CONTRACTS.get(state["to"]) or Capability(state["to"], Job, Done, backoff=0)
    try:
        output = await (perform if isinstance(contract, Effect) else delegate)(contract, state["job"])
    except CallFailed as failure:
        return {"category": failure.category, "message": failure.message}
    return {"done": output and output.model_dump()}


graph = StateGraph(State).add_node(call).add_edge(START, "call")
