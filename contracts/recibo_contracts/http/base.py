"""Base classes of request bodies, and the page and error responses that all resources share."""

from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from recibo_contracts.errors import FrozenModel
from recibo_contracts.ids import Label


class Body(FrozenModel):
    model_config = ConfigDict(extra="forbid", defer_build=False)


def _reject_surrounding_whitespace(name: str) -> str:
    if name != name.strip():
        raise ValueError("a person's name has no space at either end")
    return name


class OnBehalfOfBody(Body):
    on_behalf_of: Annotated[Label, AfterValidator(_reject_surrounding_whitespace)] | None = None
    """The principal on whose behalf a caller with the role `integration` acts."""


class Page[T](FrozenModel):
    items: list[T]
    next: str | None = None


class Problem(FrozenModel):
    """RFC 9457 problem details. The members after `detail` are omitted where they do not apply."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str | None = None
    """Identifies an error that the status alone does not. Later releases may add codes."""
    summary: str | None = None
    """`detail` without its closing schema or advice, for a client that presents those itself."""
    execution_id: str | None = None
    """The execution that already has the request's Idempotency-Key."""
    json_schema: Any = Field(default=None, alias="schema")  # `BaseModel` has an attribute named `schema`.
    """The JSON Schema that the rejected value must match."""
    fields: tuple[str, ...] = ()
    """The dotted paths of the invalid fields, relative to the rejected input, answer, output or payload."""
