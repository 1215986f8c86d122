"""Builds the JSON Schema of the responses that LangChain's `HumanInTheLoopMiddleware` accepts.

The middleware provides no schema, and it raises an exception on any other response.
"""

from typing import Any


def _build_object_schema(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the schema of an object in which all of `fields` are required."""
    return {"type": "object", "required": list(fields), "properties": fields}


def build_decisions_schema(interrupt_value: Any) -> dict[str, Any] | None:
    """Return the response schema for `interrupt_value`, or None if the middleware did not create that interrupt."""
    match interrupt_value:
        case {"action_requests": list(), "review_configs": [_, *_] as reviews} if len(interrupt_value) == 2:
            item_schemas = [_build_decision_schema(review) for review in reviews]
            decisions = {
                "type": "array",
                "prefixItems": item_schemas,
                "minItems": len(item_schemas),
                "maxItems": len(item_schemas),
            }
            return _build_object_schema({"decisions": decisions}) if all(item_schemas) else None
    return None


def _build_decision_schema(review: Any) -> dict[str, Any] | None:
    match review:
        case {"action_name": str(name), "allowed_decisions": [_, *_] as allowed_types}:
            fields_by_type = {
                "edit": {"edited_action": _build_object_schema({"name": {"const": name}, "args": {"type": "object"}})},
                "respond": {"message": {"type": "string"}},
            }
            rules = [
                {"if": _build_object_schema({"type": {"const": decision_type}}), "then": _build_object_schema(fields)}
                for decision_type, fields in fields_by_type.items()
            ]
            return _build_object_schema({"type": {"enum": [str(decision_type) for decision_type in allowed_types]}}) | {
                "allOf": rules
            }
    return None
