"""Builds a handler's arguments from a valid request.

FastAPI inspects the type annotation of every parameter on each request, which takes half of the CPU time of a simple
route. This module inspects them once, and validates values with FastAPI's own fields. It builds no error response,
because FastAPI handles every request that isn't bound here.
"""

import inspect
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple, get_args, get_origin

from fastapi import Request
from fastapi.dependencies.utils import ModelField  # type: ignore[attr-defined]
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from recibo_api.auth.middleware import get_principal
from recibo_api.auth.roles import RoleRequirement

_ABSENT = object()


class _Parameter(NamedTuple):
    field: ModelField
    get_source: Callable[[Request], Any]
    """Returns the request's path parameters, query parameters or headers."""
    key: str
    is_list: bool


class ArgumentBinder:
    """Binds the request, its principal, its JSON body, and its path, query and header parameters."""

    def __init__(self, route: APIRoute) -> None:
        """Raise `TypeError` if the handler of `route` has any other parameter or dependency."""
        dependant = route.dependant
        self._request_name = dependant.request_param_name
        self._body_field = next(iter(dependant.body_params), None)
        self._principal_name = next(
            str(dependency.name)
            for dependency in dependant.dependencies
            if isinstance(dependency.call, RoleRequirement)
        )
        fields_by_source = {
            "path_params": dependant.path_params,
            "query_params": dependant.query_params,
            "headers": dependant.header_params,
        }
        self._parameters = [
            _Parameter(field, attrgetter(source_name), field.alias, _is_list(field.field_info.annotation))
            for source_name, fields in fields_by_source.items()
            for field in fields
        ]
        bound_names = {self._request_name, self._principal_name, self._body_field and self._body_field.name}
        bound_names.update(parameter.field.name for parameter in self._parameters)
        unbound_names = [name for name in inspect.signature(route.endpoint).parameters if name not in bound_names]
        if unbound_names or route.dependencies:
            raise TypeError(
                f"The route {route.path} has unsupported parameters or dependencies: "
                f"{[*unbound_names, *route.dependencies]}. Get those values from the handler's request instead."
            )

    async def bind_arguments(self, request: Request) -> dict[str, Any] | None:
        """Return the handler's arguments by name, or None if `request` is invalid."""
        arguments: dict[str, Any] = {self._principal_name: get_principal(request)}
        if self._request_name:
            arguments[self._request_name] = request
        try:
            for field, get_source, key, is_list in self._parameters:
                source = get_source(request)
                value = (source.getlist(key) or _ABSENT) if is_list else source.get(key, _ABSENT)
                arguments[field.name] = _validate_value(field, value, as_string=not is_list)
            if self._body_field:
                body = await request.json() if await request.body() else _ABSENT
                arguments[self._body_field.name] = _validate_value(self._body_field, body, as_string=False)
        except ValueError, RecursionError, ClientDisconnect:
            return None
        return arguments


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))


def _validate_value(field: ModelField, value: Any, *, as_string: bool) -> Any:
    """Return the validated `value`, or the field's default if it is absent. Raise `ValueError` if it is invalid."""
    if value is _ABSENT:
        if field.field_info.is_required():
            raise ValueError(f"The required parameter {field.name} is missing.")
        return field.field_info.get_default(call_default_factory=True)
    validated_value, errors = field.validate(value, as_string=as_string)
    if errors:
        raise ValueError(f"The parameter {field.name} is invalid.")
    return validated_value
