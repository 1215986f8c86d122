"""The routes under /store.

Only a project knows which namespace belongs to which user. A caller therefore needs a role that covers every item of
its tenant, unless one of the project's `Auth` handlers authorizes the operation.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from pydantic import Field, StringConstraints
lazy from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp

from recibo_api.agent_server.catalog_fields import Limit, Offset, Text
from recibo_api.agent_server.routing import RequestBody, build_response, create_router
from recibo_api.auth.authorization import authorize
from recibo_api.auth.project_user import Action
from recibo_api.auth.roles import OPERATOR_ROLES, VIEWER_ROLES, Reader, Starter
from recibo_api.routers.common import ApiRequest
from recibo_contracts.calls.models import INTEGRATION_ROLE, Principal
from recibo_contracts.errors import Forbidden, InvalidPayload
from recibo_platform.config.project_storage import TtlMinutes
from recibo_platform.database.langgraph_store_filters import parse_filter

router = create_router()

_Namespace = Annotated[tuple[Text, ...], Field(max_length=100)]
_KeyParameter = Annotated[str, Query(max_length=4096, pattern=r"^[^\x00]*$")]
_WRITE_ACTIONS = ("put", "delete")


class ItemAddress(RequestBody):
    namespace: _Namespace
    key: Text


class ItemPut(ItemAddress):
    value: dict[str, Any]
    index: Literal[False] | Annotated[list[Text], Field(max_length=100)] | None = None
    ttl: TtlMinutes | None = None


class ItemSearch(RequestBody):
    namespace_prefix: _Namespace = ()
    filter: dict[str, Any] | None = None
    query: Annotated[str, StringConstraints(max_length=100_000)] | None = None
    limit: Limit = 10
    offset: Offset = 0
    refresh_ttl: bool | None = None


class NamespaceSearch(RequestBody):
    prefix: _Namespace = ()
    suffix: _Namespace = ()
    max_depth: Limit | None = None
    limit: Limit = 100
    offset: Offset = 0


@router.put("/store/items")
async def put_item(request: ApiRequest, principal: Starter, body: ItemPut) -> Response:
    value: dict[str, Any] = {"namespace": body.namespace, "key": body.key, "value": body.value, "index": body.index}
    await _authorize(principal, "put", value)
    if not value["namespace"] or value["namespace"][0] == "langgraph":
        raise InvalidPayload("`namespace` can't be empty or start with the label 'langgraph'.")
    store = request.dependencies.store
    op = PutOp(
        value["namespace"], value["key"], value["value"], value["index"], body.ttl or store.ttl_settings.default_ttl
    )
    await store.get_service().write_item(principal, op, is_audited=principal.has_any_role(OPERATOR_ROLES))
    return Response(status_code=204)


@router.get("/store/items")
async def get_item(
    request: ApiRequest, principal: Reader, key: _KeyParameter, namespace: str = "", refresh_ttl: bool | None = None
) -> Response:
    """Respond with null for a missing item, as `BaseStore.get` does."""
    value: dict[str, Any] = {"namespace": tuple(namespace.split(".")) if namespace else (), "key": key}
    await _authorize(principal, "get", value)
    op = GetOp(value["namespace"], value["key"], _resolve_refresh(request, refresh_ttl))
    item = await request.dependencies.store.get_service().read(principal, op)
    return build_response(item and item.dict())


@router.delete("/store/items")
async def delete_item(request: ApiRequest, principal: Starter, body: ItemAddress) -> Response:
    value = dict(body)
    await _authorize(principal, "delete", value)
    await request.dependencies.store.get_service().write_item(
        principal, PutOp(value["namespace"], value["key"], None), is_audited=principal.has_any_role(OPERATOR_ROLES)
    )
    return Response(status_code=204)


@router.post("/store/items/search")
async def search_items(request: ApiRequest, principal: Reader, body: ItemSearch) -> Response:
    value: dict[str, Any] = {"namespace": body.namespace_prefix} | {
        name: getattr(body, name) for name in ("filter", "limit", "offset", "query")
    }
    await _authorize(principal, "search", value)
    refresh_ttl = _resolve_refresh(request, body.refresh_ttl)
    op = SearchOp(value["namespace"], value["filter"], body.limit, body.offset, value["query"], refresh_ttl)
    try:
        parse_filter(op.filter or {})
    except ValueError as error:
        raise InvalidPayload(f"`filter` is not valid: {error}") from None
    items = await request.dependencies.store.get_service().read(principal, op)
    return build_response({"items": [item.dict() for item in items]})


@router.post("/store/namespaces")
async def list_namespaces(request: ApiRequest, principal: Reader, body: NamespaceSearch) -> Response:
    value: dict[str, Any] = {"namespace": body.prefix} | {
        name: getattr(body, name) for name in ("suffix", "max_depth", "limit", "offset")
    }
    await _authorize(principal, "list_namespaces", value)
    conditions = (
        MatchCondition("prefix", value["namespace"]),
        MatchCondition("suffix", _validate_labels(value["suffix"])),
    )
    op = ListNamespacesOp(conditions, body.max_depth, body.limit, body.offset)
    return build_response({"namespaces": await request.dependencies.store.get_service().read(principal, op)})


async def _authorize(principal: Principal, action: Action, value: dict[str, Any]) -> None:
    """Raise `Forbidden` unless `principal` may perform `action`. A handler may change `value`."""
    grant = await authorize(principal, "store", action, value)
    roles = (*(OPERATOR_ROLES if action in _WRITE_ACTIONS else VIEWER_ROLES), INTEGRATION_ROLE)
    if grant.metadata_filter:
        # To ignore the filter would give every user all items, under a handler that was meant to isolate users.
        raise Forbidden(
            "The project's Auth handler returned a metadata filter, which can't apply to Store items. "
            "Add an `@auth.on.store` handler that checks or rewrites `value['namespace']`."
        )
    if not (grant.is_from_handler or principal.has_any_role(roles)):
        raise Forbidden(
            f"The Store has the items of all users, so this needs the role {' or '.join(roles)} for every flow, which "
            f"{principal.name} lacks, or an `@auth.on.store` handler."
        )
    value["namespace"] = _validate_labels(value["namespace"])


def _validate_labels(labels: Sequence[Any] | None) -> tuple[str, ...]:
    for label in labels or ():
        if not isinstance(label, str) or not label or "." in label or "\0" in label:
            raise InvalidPayload(f"The namespace label {label!r} must be non-empty text with no period and no U+0000.")
    return tuple(labels or ())


def _resolve_refresh(request: ApiRequest, refresh_ttl: bool | None) -> bool:
    return request.dependencies.store.ttl_settings.refresh_on_read if refresh_ttl is None else refresh_ttl
