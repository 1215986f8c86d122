"""The wire format of bus messages."""

from pydantic import ValidationError

from recibo_contracts import messages
from recibo_contracts.errors import describe_error, sanitize_text
from recibo_contracts.serialization.codec import format_preview


def encode_message(message: messages.BusMessage) -> bytes:
    """Serialize `message` as JSON. The binary data of a `PayloadChunk` follows the JSON, after a NUL byte."""
    json_bytes = message.__pydantic_serializer__.to_json(message, exclude_defaults=True)
    return (
        b"%b\0%b" % (json_bytes, message.data)
        if type(message) is messages.PayloadChunk and message.data
        else json_bytes
    )


def decode_message[M: messages.BusMessage](model: type[M], data: bytes) -> M | messages.InvalidMessage:
    """Parse `data` as `model`. Return an `InvalidMessage` if validation fails."""
    try:
        if model is messages.PayloadChunk:
            json_bytes, _, chunk_data = data.partition(b"\0")
            return model.model_validate_json(json_bytes).model_copy(update={"data": chunk_data})
        return model.model_validate_json(data)
    except ValidationError as error:
        return build_invalid_message(
            f"Not a {model.__name__} of schema version {messages.SCHEMA_VERSION}: {describe_error(error)}", data
        )


def build_invalid_message(reason: str, data: bytes = b"") -> messages.InvalidMessage:
    """Build a dead-letter record from `reason` and a sanitized preview of `data`."""
    return messages.InvalidMessage(reason=sanitize_text(reason), sample=sanitize_text(format_preview(data, 200)))
