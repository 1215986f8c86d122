"""Parses request bodies for every protocol. Duplicate keys are rejected, and numbers keep their full precision."""

import json
from typing import Any

from fastapi import Request

from recibo_contracts.errors import InvalidPayload
from recibo_contracts.serialization.exact_json import parse_json


class ExactJsonRequest(Request):
    body_bytes = 0
    """The size of the body that `discard_raw_body` has freed."""

    async def json(self) -> Any:
        # NaN is accepted here, because `Codec.encode` rejects it with an error that names its field.
        return parse_json(await self.body(), allow_inf_nan=True)

    def discard_raw_body(self) -> None:
        """Free the bytes of a body that has been parsed."""
        self.body_bytes, self._body = len(self._body), b""


def parse_rpc_body(body: bytes) -> Any:
    """Return a JSON-RPC request, or None for invalid JSON, which the protocol's SDK reports in its own format."""
    try:
        return parse_json(body, allow_inf_nan=True)
    except json.JSONDecodeError, UnicodeDecodeError:
        return None
    except ValueError as error:  # The SDK would accept a duplicate key or a number that is out of range.
        raise InvalidPayload(f"The body can't be read as JSON: {error}") from None
