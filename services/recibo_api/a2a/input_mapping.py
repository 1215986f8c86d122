"""Maps a message's text and data parts to a value for a JSON Schema, and extracts text from a value."""

from collections.abc import Sequence
from typing import Any

from recibo_contracts.errors import InvalidPayload
from recibo_contracts.serialization.exact_json import DuplicateKeyError, parse_json

MESSAGES_FIELD = "messages"
_CONSTRAINT_KEYWORDS = {"type", "enum", "const", "anyOf", "oneOf", "allOf"}


def map_message_to_value(
    schema: Any, text: str | None, data: Sequence[Any], description: str, text_field: str | None = None
) -> Any:
    """Return the value that a message represents. The value is not validated against `schema` here."""
    if len(data) > 1:
        raise InvalidPayload(f"{description} is one value, and the message has {len(data)} data parts. Send one.")
    if text is None:
        return data[0]
    partial_value = data[0] if data else {}
    if (
        isinstance(partial_value, dict)
        and (field := text_field or _find_text_field(schema, partial_value))
        and field not in partial_value
    ):
        if field == MESSAGES_FIELD and not _accepts_string(
            schema, get_properties(schema).get(field, {}), allow_unconstrained=False
        ):
            return partial_value | {field: [{"role": "user", "content": text}]}
        return partial_value | {field: text}
    if data:
        raise InvalidPayload(
            f"{description} has no field for text in addition to this data part. Send only the data part."
        )
    if _accepts_string(schema, schema, allow_unconstrained=True):
        return text
    try:
        value = parse_json(text)
    except DuplicateKeyError as error:
        raise InvalidPayload(f"{description} is not valid: {error}") from None
    except ValueError, RecursionError:
        pass
    else:
        if isinstance(value, dict) or not get_properties(schema):
            return value
    expected_form = (
        f"an object with the fields {', '.join(get_properties(schema))}"
        if get_properties(schema)
        else "JSON that matches its schema"
    )
    raise InvalidPayload(f"{description} has no single text field. Send a data part with {expected_form}.")


def accepts_plain_text(schema: Any, text_field: str | None) -> bool:
    return bool(text_field or _find_text_field(schema, {})) or _accepts_string(schema, schema, allow_unconstrained=True)


def extract_input_text(schema: Any, value: Any, text_field: str | None = None) -> str | None:
    """Return the text that `map_message_to_value` maps to `value`, or None if there is no such text."""
    text = next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value
    if isinstance(text, list) and len(text) == 1 and isinstance(text[0], dict):
        text = text[0].get("content")
    if isinstance(text, str) and accepts_plain_text(schema, text_field):
        return text if map_message_to_value(schema, text, (), "", text_field) == value else None
    return None


def extract_assistant_reply(output: Any) -> str | None:
    """Return the text of the output's last chat message, if that is an assistant message."""
    messages = output.get(MESSAGES_FIELD) if isinstance(output, dict) else None
    last_message = messages[-1] if isinstance(messages, list) and messages else None
    if not isinstance(last_message, dict) or not (
        last_message.get("type") == "ai" or last_message.get("role") == "assistant"
    ):
        return None
    return extract_text(last_message.get("content")) or None


def extract_text(content: Any) -> str:
    """Return the text of a chat message's content, which is a string or a list of blocks."""
    if isinstance(content, list):
        return "".join(map(extract_text, content))
    if isinstance(content, dict) and content.get("type") == "text":
        return extract_text(content.get("text"))
    return content if isinstance(content, str) else ""


def _find_text_field(schema: Any, partial_value: dict[str, Any]) -> str | None:
    fields = get_properties(schema)
    missing = [name for name in _resolve_reference(schema, schema).get("required", ()) if name not in partial_value]
    if MESSAGES_FIELD in fields and set(missing) <= {MESSAGES_FIELD}:
        return MESSAGES_FIELD
    string_fields = [
        name
        for name in fields
        if _accepts_string(schema, fields[name], allow_unconstrained=False) and name not in partial_value
    ]
    candidates = missing or string_fields
    return candidates[0] if len(candidates) == 1 and candidates[0] in string_fields else None


def get_properties(schema: Any) -> dict[str, Any]:
    fields: dict[str, Any] = _resolve_reference(schema, schema).get("properties", {})
    return fields


def _accepts_string(root: Any, schema: Any, allow_unconstrained: bool) -> bool:
    schema = _resolve_reference(root, schema)
    if "anyOf" in schema:
        return any(_resolve_reference(root, choice).get("type") == "string" for choice in schema["anyOf"])
    return schema.get("type") == "string" or (allow_unconstrained and not _CONSTRAINT_KEYWORDS & schema.keys())


def _resolve_reference(root: Any, schema: Any) -> dict[str, Any]:
    if isinstance(schema, dict) and "$ref" in schema:
        schema = root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
    return schema if isinstance(schema, dict) else {}
