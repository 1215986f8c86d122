"""Reads payloads on a connection that returns stored bytes, so that an unreadable one fails only its own check."""

from collections.abc import Iterable

from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.encryption.keyring import keyring
from recibo_platform.payloads.references import REFERENCE_MARKER, PayloadReference


class StoredPayloadReader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._leaves_by_reference: dict[bytes, list[tuple[int, bytes]]] = {}

    async def load_blocks(self, values: Iterable[bytes | None]) -> None:
        """Load the blocks of the references among `values`, and drop those that were loaded before."""
        references = list({value for value in values if value and value.startswith(REFERENCE_MARKER)})
        self._leaves_by_reference = {reference: [] for reference in references}
        hex_references = [reference.hex() for reference in references]
        for row in await queries.payloads.list_payload_blocks(self._session, hex_references=hex_references):
            if row.leaf is not None:
                self._leaves_by_reference[references[row.reference_index]].append((row.start, row.leaf))

    def read_payload(self, value: bytes) -> bytes:
        """Return the plaintext of `value`, which was passed to `load_blocks`. Raise `MissingKey` or `Damaged`."""
        if value.startswith(REFERENCE_MARKER):
            return PayloadReference.from_bytes(value).assemble_payload(self._leaves_by_reference[value])
        return keyring.decrypt(value)
