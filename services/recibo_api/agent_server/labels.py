"""Derives the labels of a thread's executions, by which erasure and legal holds find them."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import Labels
from recibo_contracts.reserved_labels import build_user_label, find_reserved_label_error

_METADATA_KEY = "recibo_labels"
_LABELS_ADAPTER = TypeAdapter[dict[str, str]](Labels)


def build_thread_labels(creator_name: str, metadata: Mapping[str, Any]) -> dict[str, str]:
    """Return what `recibo.get_object_labels` returns in PostgreSQL.

    The rest of `metadata` is excluded, because it may quote a message, and labels are sent to sinks.
    """
    try:
        labels = _LABELS_ADAPTER.validate_python(metadata.get(_METADATA_KEY) or {})
    except ValidationError as error:
        raise InvalidPayload(f"`metadata.{_METADATA_KEY}` is not valid: {error.errors()[0]['msg']}.") from None
    if reason := find_reserved_label_error(labels):
        raise InvalidPayload(f"`metadata.{_METADATA_KEY}` is not valid: {reason}.")
    return labels | build_user_label(creator_name)
