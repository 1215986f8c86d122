"""Converts between JSON and the values that `Auth` handlers receive and return."""

import contextlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel, SecretStr
from pydantic_core import to_jsonable_python

from recibo_contracts.auth_messages import AuthorizeRequest
from recibo_contracts.run_config import AuthUser

_USER_PROPERTIES = ("identity", "permissions", "display_name", "is_authenticated")
_ID_MEMBERS = ("thread_id", "run_id", "assistant_id", "cron_id")
_SCALAR_TYPES = (str, int, float, bool, UUID)


class InvalidResult(Exception):
    """A handler returned an unusable value. The message quotes no value, so it can be logged."""


def convert_user(result: Any) -> AuthUser:
    """Convert the identity, mapping or object that `authenticate` returned."""
    fields = _get_user_fields(result)
    identity, permissions = fields.pop("identity", None), fields.pop("permissions", None) or ()
    if type(identity) is bool or not isinstance(identity, str | int | UUID) or identity == "":
        raise InvalidResult("The user has no `identity`.")
    if not isinstance(permissions, list | tuple | set | frozenset):
        raise InvalidResult("The user's `permissions` is not a list.")
    attributes = {}
    for name, value in fields.items():
        try:
            attributes[str(name)] = to_jsonable_python(
                value.get_secret_value() if isinstance(value, SecretStr) else value
            )
        except ValueError:
            raise InvalidResult(f"The user's field '{name}' is not JSON, so an execution can't store it.") from None
    return AuthUser(identity=str(identity), permissions=tuple(map(str, permissions)), attributes=attributes)


def _get_user_fields(result: Any) -> dict[str, Any]:
    if isinstance(result, str):
        return {"identity": result}
    if isinstance(result, Mapping):
        return dict(result)
    stored = dict(result) if isinstance(result, BaseModel) else getattr(result, "__dict__", {})
    properties = {name: getattr(result, name) for name in _USER_PROPERTIES if hasattr(result, name)}
    return {name: value for name, value in stored.items() if not name.startswith("_")} | properties


def convert_value(request: AuthorizeRequest) -> dict[str, Any]:
    """Return the request's `value` with the types that `langgraph_sdk.auth.types` declares."""
    value = dict(request.value)
    for name, member in request.value.items():
        if name in _ID_MEMBERS:
            value[name] = _parse_id(member)
        elif name == "ids" and member:
            value[name] = list(map(_parse_id, member))
        elif name in ("namespace", "suffix") and member is not None:
            value[name] = tuple(member)
        elif name == "end_time" and member:
            value[name] = datetime.fromisoformat(member)
    if request.resource != "store" and value.get("metadata") is None:
        value["metadata"] = {}
    return value


def _parse_id(id: Any) -> Any:
    """A conversation that `/v1` started may have any string as its id."""
    with contextlib.suppress(ValueError):
        if isinstance(id, str) and str(parsed_id := UUID(id)) == id:
            return parsed_id
    return id


def convert_filter(result: Any) -> dict[str, Any]:
    """Return the JSON that metadata must contain to match a handler's result. An unknown form must not allow access."""
    if result is None or result is True:
        return {}
    if not isinstance(result, Mapping):
        raise InvalidResult(f"The result is a {type(result).__name__}, and not None, a bool or a filter.")
    return {str(key): _convert_condition(str(key), condition) for key, condition in result.items()}


def _convert_condition(key: str, condition: Any) -> Any:
    is_operator = isinstance(condition, Mapping) and len(condition) == 1
    operator, operand = next(iter(condition.items())) if is_operator else ("$eq", condition)
    operands = list(operand) if operator == "$contains" and isinstance(operand, list | tuple) else [operand]
    if (
        key.startswith("$")
        or operator not in ("$eq", "$contains")
        or not all(isinstance(item, _SCALAR_TYPES) for item in operands)
    ):
        raise InvalidResult(
            f"The filter's key '{key}' must have a string, a number or a bool, alone or under `$eq` or `$contains`, "
            "or a list of them under `$contains`."
        )
    return to_jsonable_python(operands if operator == "$contains" else operand)
