"""The workload that every system runs: three sequential steps, then one idempotent effect."""

from typing import TypedDict

from pydantic import BaseModel

STEP_COUNT = 3


class Order(BaseModel, frozen=True):
    id: str
    note: str
    reviews: int = 0


class Receipt(BaseModel, frozen=True):
    order: str
    reviews: int
    key: str


class Input(TypedDict):
    order: Order


class Output(TypedDict):
    receipt: Receipt


class State(Input, Output):
    pass


def review(order: Order) -> Order:
    return Order(id=order.id, note=order.note, reviews=order.reviews + 1)


def charge(order: Order, key: str) -> Receipt:
    return Receipt(order=order.id, reviews=order.reviews, key=key)
