"""Applies a chat request's `stop` to the response, for a model or an API that does not accept that parameter."""

import re
from collections import defaultdict

from recibo_gateway.translation.fields import Json


def list_stop_sequences(body: Json) -> list[str] | None:
    """Return the non-empty sequences in the `stop` of `body`, or None if `stop` is absent or malformed."""
    stop = body.get("stop")
    sequences = [stop] if isinstance(stop, str) else stop
    if isinstance(sequences, list) and all(isinstance(sequence, str) for sequence in sequences):
        return [sequence for sequence in sequences if sequence]
    return None


class StopSequenceFilter:
    """Truncates each choice of one completion or stream at its first stop sequence. Tool calls and usage are kept."""

    def __init__(self, sequences: list[str]) -> None:
        self._sequences = sequences
        self._pattern = re.compile("|".join(map(re.escape, sequences)))
        self._buffered_text: dict[int, str] = defaultdict(str)
        """For each choice's index, the trailing text that the next chunk may complete to a stop sequence."""
        self._stopped_indexes: set[int] = set()

    def filter_document(self, document: Json) -> list[Json]:
        """Truncate the text in `document`, a completion or a chunk, in place, and return a list of that document."""
        for choice in document.get("choices") or ():
            index, is_chunk = choice.get("index", 0), "message" not in choice
            key = "delta" if is_chunk else "message"
            message = choice.get(key) or {}
            content = message.get("content") or ""
            if isinstance(content, str):
                text = self._filter_text(index, content, is_final=not is_chunk or bool(choice.get("finish_reason")))
                if text != content:
                    choice[key] = message | {"content": text}
            if index in self._stopped_indexes and choice.get("finish_reason") == "length":
                choice["finish_reason"] = "stop"
        return [document]

    def _filter_text(self, index: int, content: str, *, is_final: bool) -> str:
        if index in self._stopped_indexes:
            return ""
        text = self._buffered_text.pop(index, "") + content
        if match := self._pattern.search(text):
            self._stopped_indexes.add(index)
            return text[: match.start()]
        end = len(text) if is_final else self._find_partial_sequence(text)
        self._buffered_text[index] = text[end:]
        return text[:end]

    def _find_partial_sequence(self, text: str) -> int:
        """Return the offset of the longest suffix of `text` that starts a stop sequence. That suffix may be empty."""
        offsets = range(max(len(text) - max(map(len, self._sequences)), 0), len(text) + 1)
        return next(
            offset for offset in offsets if any(sequence.startswith(text[offset:]) for sequence in self._sequences)
        )
