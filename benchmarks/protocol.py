"""The HTTP formats in which the load generator starts a flow and reads its output."""

from typing import Any

from pydantic_core import from_json, to_json


class JsonProtocol:
    """Recibo's format: the request body is `{"input": ...}`, and the response body contains `output`."""

    def build_headers(self, order_id: str) -> dict[str, str]:
        return {"Content-Type": "application/json"}

    def encode_input(self, flow_input: dict[str, Any]) -> bytes:
        return to_json({"input": flow_input})

    def decode_output(self, response_body: bytes) -> dict[str, Any]:
        """Return the flow's output, or an empty dictionary if `response_body` contains none."""
        return from_json(response_body).get("output") or {}


class IdempotencyKeyProtocol(JsonProtocol):
    """Sends the order's id, which is unique, as the `Idempotency-Key` header."""

    def build_headers(self, order_id: str) -> dict[str, str]:
        return super().build_headers(order_id) | {"Idempotency-Key": order_id}
