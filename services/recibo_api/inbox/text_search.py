"""Matches the words of a search in content that SQL can't search: encrypted, in blocks, or not ASCII."""

import asyncio
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from recibo_api.readers.budgeted_session import BudgetedSession
from recibo_contracts.limits import MIB
from recibo_platform.database import queries
from recibo_platform.database.queries.inbox import SearchedCallRow
from recibo_platform.database.query import Session

BATCH_SIZE = 1000
MAX_BATCHED_PAYLOAD_BYTES = 4096
"""A batch omits the payloads of a call that has more bytes than this, which bounds the size of the batch."""
_LARGE_BATCH_BYTES = 4 * MIB
_CHUNK_BYTES = MIB // 4
_CHUNK_OVERLAP_BYTES = 8192
"""This exceeds the longest search of 500 characters, even if each is escaped as a surrogate pair of 12 bytes."""
_LIKE_METACHARACTER = re.compile(r"[\\%_]")
_DIACRITICS = re.compile(r"[\u0300-\u036f]+")
_JSON_ESCAPE = re.compile(r'\\["\\/]|(?:\\u[0-9a-f]{4})+')


class TextSearch:
    """Collects the calls that have each word of a search in their text, input or evidence."""

    def __init__(self, database: Session, search: str) -> None:
        self.session = BudgetedSession(database)
        # Lists show an id as `…` and its end.
        self._words = [_normalize_text(word.removeprefix("…")) for word in search.split()]
        self.matching_ids: set[str] = set()
        self.unsearched_ids: set[str] = set()
        """The other calls that may match, because they have a payload that can't be decrypted."""

    def list_like_patterns(self) -> list[str]:
        return [f"%{_LIKE_METACHARACTER.sub(r'\\\g<0>', word)}%" for word in self._words]

    async def search_by_id(self, texts_by_id: Mapping[str, str]) -> None:
        """Search each text together with the payloads of the call with its id, if there is such a call."""
        self.matching_ids.update(id for id, text in texts_by_id.items() if not _list_missing_words(self._words, text))
        for ids in itertools.batched(texts_by_id.keys() - self.matching_ids, BATCH_SIZE, strict=False):
            rows = await queries.inbox.list_searched_calls(
                self.session, ids=list(ids), max_bytes=MAX_BATCHED_PAYLOAD_BYTES
            )
            await self.search_batch(row._replace(text=texts_by_id[row.id]) for row in rows)

    async def search_batch(self, rows: Iterable[SearchedCallRow]) -> None:
        """Search `rows`, and then read the payloads that they omit, about `_LARGE_BATCH_BYTES` at a time."""
        missing_words_by_id: dict[str, list[str]] = {}
        large_batch_bytes = 0
        for row in rows:
            if row.is_match:
                self.matching_ids.add(row.id)
                continue
            text = f"{row.text}\n{(row.input or b'').decode()}\n{(row.evidence or b'').decode()}"
            missing_words = _list_missing_words(self._words, text)
            if not missing_words or row.payload_bytes <= MAX_BATCHED_PAYLOAD_BYTES:
                self._record_result(row, missing_words)
                continue
            if large_batch_bytes + row.payload_bytes > _LARGE_BATCH_BYTES:
                await self._search_large_payloads(missing_words_by_id)
                missing_words_by_id, large_batch_bytes = {}, 0
            missing_words_by_id[row.id] = missing_words
            large_batch_bytes += row.payload_bytes
        await self._search_large_payloads(missing_words_by_id)

    async def _search_large_payloads(self, missing_words_by_id: Mapping[str, list[str]]) -> None:
        if not missing_words_by_id:
            return
        for row in await queries.inbox.list_searched_calls(self.session, ids=list(missing_words_by_id), max_bytes=None):
            missing_words = missing_words_by_id[row.id]
            for payload in filter(None, (row.input, row.evidence)):
                for start in range(0, len(payload), _CHUNK_BYTES):
                    if missing_words:
                        chunk = payload[start : start + _CHUNK_BYTES + _CHUNK_OVERLAP_BYTES]
                        missing_words = _list_missing_words(missing_words, chunk.decode(errors="ignore"))
                        await asyncio.sleep(0)
            self._record_result(row, missing_words)

    def _record_result(self, row: SearchedCallRow, missing_words: list[str]) -> None:
        if not missing_words:
            self.matching_ids.add(row.id)
        elif row.input is None or (row.has_evidence and row.evidence is None):
            self.unsearched_ids.add(row.id)


def _normalize_text(text: str) -> str:
    """Return `text` case-folded, in NFKC form, and without the diacritics of Latin, Greek and Cyrillic letters."""
    if text.isascii():
        return text.lower()
    # Without recomposition, a Hangul syllable or a kana would match a prefix of another one.
    return unicodedata.normalize("NFC", _DIACRITICS.sub("", unicodedata.normalize("NFKD", text).casefold()))


def _list_missing_words(words: Sequence[str], text: str) -> list[str]:
    """Return those of the normalized `words` that are not in `text`, even after its JSON escapes are decoded."""
    text = _normalize_text(text)
    missing_words = [word for word in words if word not in text]
    if missing_words and "\\" in text:
        text = _normalize_text(_JSON_ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text))
        return [word for word in missing_words if word not in text]
    return missing_words
