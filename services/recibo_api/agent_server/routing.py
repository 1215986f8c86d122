"""The router factory, the base class of request bodies and the response builder that all Agent Server routes share.

Errors need no conversion, because the LangGraph clients read the `detail` of a problem details response.
"""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, model_validator
from pydantic_core import to_json

from recibo_api.routers.common import ApiRoute


class RequestBody(BaseModel):
    """Ignores unknown fields, which newer clients send, and treats a null field as an absent one."""

    @model_validator(mode="before")
    @classmethod
    def _drop_null_fields(cls, data: Any) -> Any:
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data


def create_router() -> APIRouter:
    """Return a router at the API's root, whose handlers receive an `ApiRequest` and must declare their roles."""
    return APIRouter(route_class=ApiRoute, include_in_schema=False)


def build_response(content: Any, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), 200, headers, "application/json")
