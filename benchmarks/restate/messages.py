"""The request and response bodies of the flow services."""

from pydantic import BaseModel

from benchmarks.standard import Order, Receipt


class Request(BaseModel):
    input: dict[str, Order]


class Response(BaseModel):
    output: dict[str, Receipt]
