"""The repeatable query parameter `label`."""

from typing import Annotated

from fastapi import Query

from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import Labels
from recibo_contracts.serialization.codec import Codec

LabelQuery = Annotated[list[str] | None, Query(description="`NAME=VALUE`. Repeat it for several.")]

_LABELS_CODEC: Codec[dict[str, str]] = Codec(Labels, "`label`, which is NAME=VALUE,")


def parse_label_query(label: list[str] | None) -> dict[str, str]:
    pairs = [pair.partition("=")[::2] for pair in label or ()]
    if len(dict(pairs)) < len(set(pairs)):
        raise InvalidPayload("An execution has one value for a label, so pass each label name once.")
    return _LABELS_CODEC.validate(dict(pairs))
