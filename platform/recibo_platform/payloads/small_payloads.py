"""Shares the long string of a payload that is too small to repay the CPU time of splitting it.

A flow often passes one text through several checkpoints, inputs and outputs. A search finds that text again without
hashing it. Its block is the same leaf that a large payload with that text has.
"""

from typing import NamedTuple

from recibo_platform.payloads.encoding import BlockHasher
from recibo_platform.payloads.references import ENTRY, LEAF_PREFIX, PayloadReference, encode_literal
from recibo_platform.payloads.splitting import list_unsplit_strings

MIN_STRING_BYTES = 448
"""A reference and a block's row cost about 200 bytes, so a shorter string saves too little."""


class SharedString(NamedTuple):
    content: bytes
    scope: bytes
    digest: bytes

    def encode_reference(self, data: bytes) -> bytes | None:
        """Return a reference to `data` whose only block is this string, or None if `data` doesn't contain it."""
        if (start := data.find(self.content)) < 0:
            return None
        entries = ENTRY.pack(self.digest, len(self.content))
        literal = encode_literal(data[:start], entries, data[start + len(self.content) :])
        return PayloadReference(self.scope, 0, len(data), start, entries, literal).to_bytes()


def find_shared_string(data: bytes, scope: bytes) -> SharedString | None:
    """Return the longest string of `data` that fits in one block, if it has at least `MIN_STRING_BYTES`."""
    content = max(list_unsplit_strings(data), key=len, default=b"")
    if len(content) < MIN_STRING_BYTES:
        return None
    return SharedString(content, scope, BlockHasher(scope).compute_digest(content, LEAF_PREFIX))
