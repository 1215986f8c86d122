"""The field types and search parameters that the routes of assistants and crons share."""

import uuid
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import Response
from pydantic import Field, StringConstraints

from recibo_api.agent_server.routing import RequestBody, build_response
from recibo_contracts.errors import LimitExceeded
from recibo_contracts.serialization.codec import Codec

MAX_DOCUMENT_BYTES = 64 * 1024
_JSON_CODEC: Codec[Any] = Codec(Any, "The body")

Text = Annotated[str, StringConstraints(max_length=4096, pattern=r"^[^\x00]*$")]
Offset = Annotated[int, Field(ge=0, lt=2**31)]
Limit = Annotated[int, Field(ge=1, le=1000)]


class PageRequest(RequestBody):
    metadata: dict[str, Any] = {}  # noqa: RUF012
    limit: Limit = 10
    offset: Offset = 0
    sort_order: Literal["asc", "desc"] = "desc"


def parse_uuid(text: str) -> str | None:
    """Return the canonical form of `text`, or None if it is not a UUID."""
    try:
        return str(uuid.UUID(text))
    except ValueError:
        return None


def encode_document(document: Any, description: str) -> bytes:
    """Return `document` as JSON. Raise `LimitExceeded` if that is larger than `MAX_DOCUMENT_BYTES`."""
    if len(data := _JSON_CODEC.encode(document)) > MAX_DOCUMENT_BYTES:
        raise LimitExceeded(f"The size of {description} is {len(data):,} bytes; the limit is {MAX_DOCUMENT_BYTES:,}.")
    return data


def build_page_response(
    objects: Sequence[dict[str, Any]], select: Sequence[str] | None, offset: int, total_count: int
) -> Response:
    """Return `objects` with only the fields in `select`, and the headers of the next page."""
    headers = {"X-Pagination-Total": str(total_count)} if objects else {}
    if (next_offset := offset + len(objects)) < total_count:
        headers["X-Pagination-Next"] = str(next_offset)
    return build_response([{name: item[name] for name in select} for item in objects] if select else objects, headers)
