"""The items in the `input` of a Responses request."""

from collections.abc import Mapping

from recibo_gateway.translation.fields import Json
from recibo_platform.observability.message_conversion import ARGUMENT_FIELDS


def list_input_items(body: Json) -> list[Json]:
    value = body.get("input") or []
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


def get_item_type(item: Json) -> str:
    """Return the item's `type`, which is optional for a message and for a reference."""
    return str(item.get("type") or ("message" if "role" in item else "item_reference"))


def is_model_output(item: Json) -> bool:
    return item.get("role") == "assistant" or get_item_type(item) in ("reasoning", *ARGUMENT_FIELDS)


def list_referenced_ids(items: list[Json]) -> list[str]:
    return [str(item.get("id")) for item in items if get_item_type(item) == "item_reference"]


def resolve_references(items: list[Json], items_by_id: Mapping[str, Json]) -> list[Json]:
    """Replace each reference in `items` with its item. Raise `KeyError` for an id that is not in `items_by_id`."""
    return [items_by_id[str(item.get("id"))] if get_item_type(item) == "item_reference" else item for item in items]
