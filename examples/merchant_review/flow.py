"""The review, as an ordinary LangGraph graph: collect, analyse, compliance, then an approved hold."""

from collections import Counter
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal, TypedDict

from langgraph.graph import END, START, StateGraph
from pydantic import Field, field_validator

from contracts import Evidence, Hold, HoldReceipt, Merchant, Model, Risk, Transaction, hold_payouts, risk_review
from recibo import Rejected, delegate, perform

REVIEW_PERIOD = timedelta(days=30)


class Review(Model):
    """The flow's input."""

    merchant: Merchant
    transactions: Annotated[list[Transaction], Field(min_length=1)]

    @field_validator("transactions")
    @classmethod
    def _require_unique_ids(cls, transactions: list[Transaction]) -> list[Transaction]:
        id_counts = Counter(transaction.id for transaction in transactions)
        if duplicate_ids := [id for id, count in id_counts.items() if count > 1]:
            raise ValueError(f"the id '{duplicate_ids[0]}' is used more than once")
        return transactions


class Outcome(TypedDict, total=False):
    """The flow's output."""

    decision: Literal["cleared", "monitor", "hold_proposed", "held", "hold_rejected"]
    risk: Risk
    hold: HoldReceipt | None


class State(Outcome, total=False):
    evidence: Evidence


async def collect(state: Review) -> State:
    """Keep the 30 days up to the newest transaction. The current time would give another result after a restart."""
    ordered = sorted(state.transactions, key=lambda transaction: transaction.at)
    recent = [transaction for transaction in ordered if ordered[-1].at - transaction.at <= REVIEW_PERIOD]
    return {"evidence": Evidence(merchant=state.merchant, transactions=recent)}


async def analyse(state: State) -> State:
    return {"risk": await delegate(risk_review, state["evidence"])}


async def compliance(state: State) -> State:
    """Map the risk level to a decision. The specialist only proposes the level; the graph decides."""
    level = state["risk"].level
    return {
        "decision": "hold_proposed" if level == "high" else "monitor" if level == "medium" else "cleared",
        "hold": None,
    }


def after_compliance(state: State) -> str:
    return "hold_payouts" if state["decision"] == "hold_proposed" else END


async def hold(state: State) -> State:
    """Hold the payouts. `perform` first waits until a risk officer approves this exact order."""
    merchant, risk = state["evidence"].merchant, state["risk"]
    order = Hold(
        merchant_id=merchant.id,
        amount=max(risk.balance, Decimal("0.00")),
        currency=merchant.currency,
        reason="; ".join(risk.findings),
    )
    try:
        return {"decision": "held", "hold": await perform(hold_payouts, order)}
    except Rejected:
        return {"decision": "hold_rejected"}


graph = StateGraph(State, input_schema=Review, output_schema=Outcome)
graph.add_node("collect", collect, input_schema=Review)
graph.add_node("analyse", analyse)
graph.add_node("compliance", compliance)
graph.add_node("hold_payouts", hold)
graph.add_edge(START, "collect")
graph.add_edge("collect", "analyse")
graph.add_edge("analyse", "compliance")
graph.add_conditional_edges("compliance", after_compliance, ["hold_payouts", END])
graph.add_edge("hold_payouts", END)
