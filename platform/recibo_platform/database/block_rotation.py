"""Re-encrypts payload blocks with the active key, and gives them the digests of that key.

A leaf's digest is keyed with the key that encrypts it, so its key prefix shows whether the digest is stale.
"""

import asyncio
import contextlib
import dataclasses
import time
from collections import Counter
from uuid import UUID

from psycopg import errors, sql

from recibo_contracts.errors import SetupError
from recibo_platform.database import queries
from recibo_platform.database.connection import Transaction
from recibo_platform.database.executor import Connection
from recibo_platform.encryption.keyring import CIPHERTEXT_MARKER, Damaged, MissingKey, keyring
from recibo_platform.payloads.encoding import BlockHasher
from recibo_platform.payloads.references import (
    LEAF_PREFIX,
    REFERENCE_MARKER,
    PayloadReference,
    compute_scope,
    encode_literal,
    extract_leaf_content,
    pack_entries,
)

RUNNING_TIMEOUT_SECONDS = 60.0
"""How long a rotation waits for the executions that orchestrators hold in memory to end or park."""
_POLL_INTERVAL_SECONDS = 0.2
_LEAF_BATCH_SIZE = 256
_STALE_LEAF_SQL = sql.SQL(
    "substring(data for 5) not in (%(reference_marker)s, %(key_prefix)s) "
    "and (%(key_prefix)s <> ''::bytea or substring(data for 1) = %(ciphertext_marker)s)"
)
_EXECUTION_IDS_SQL = "select id from recibo.executions where conversation_id = %(id)s"
_CALL_CONDITION = (
    f"id = any(array(select c.id from ({_EXECUTION_IDS_SQL}) e, lateral "
    "(select id from recibo.calls where id > e.id and id < e.id || '.' offset 0) c))"
)
_REFERENCE_COLUMNS = (
    ("recibo.executions", "output", "conversation_id = %(id)s"),
    ("recibo.inputs", "input", f"execution_id = any(array({_EXECUTION_IDS_SQL}))"),
    *(
        ("recibo.calls", column, _CALL_CONDITION)
        for column in ("input", "requested", "evidence", "output", "serialized_value")
    ),
    *((table, "blob", "thread_id = %(id)s") for table in ("checkpoint_blobs", "checkpoint_writes")),
)
"""Each column that can contain a reference, with the condition that selects one conversation's rows."""


async def rotate_blocks(connection: Connection, counts: Counter[str]) -> None:
    """Rewrite each conversation that has a stale leaf, and add to the `changed` and `damaged` items of `counts`."""
    query = sql.SQL(
        "select distinct conversation_id from recibo.executions where recibo.compute_payload_scope(conversation_id) "
        "in (select scope from recibo.payload_blocks where {})"
    ).format(_STALE_LEAF_SQL)
    conversation_ids = [row[0] async for row in await connection.execute(query, _build_stale_leaf_parameters())]
    deadline = None
    while conversation_ids := [
        conversation_id
        for conversation_id in conversation_ids
        if not await _rotate_conversation(connection, conversation_id, counts)
    ]:
        deadline = deadline or time.monotonic() + RUNNING_TIMEOUT_SECONDS
        if time.monotonic() >= deadline:
            raise SetupError(
                f"The conversation {conversation_ids[0]} can't be re-encrypted while its execution is running, and "
                f"that execution didn't end or park in {RUNNING_TIMEOUT_SECONDS:g} s. Run `recibo rekey` again later."
            )
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)


def _build_stale_leaf_parameters() -> dict[str, bytes]:
    return {
        "reference_marker": REFERENCE_MARKER,
        "key_prefix": keyring.active_key_prefix,
        "ciphertext_marker": CIPHERTEXT_MARKER,
    }


async def _rotate_conversation(connection: Connection, conversation_id: str, counts: Counter[str]) -> bool:
    """Rewrite a conversation in one transaction, under the locks of a removal. Return False to be called again."""
    with contextlib.suppress(errors.DeadlockDetected):
        async with connection.transaction():
            await connection.execute("set local synchronous_commit = off")  # The rotation's last commit flushes it.
            session, conversation_ids = Transaction(connection), [conversation_id]
            await queries.removal.lock_conversations(session, conversation_ids=conversation_ids)
            await queries.removal.lock_executions_for_removal(session, conversation_ids=conversation_ids)
            # A run in memory relies on the blocks that it has read, under their current digests.
            if await queries.encryption.list_running_executions(session, conversation_id=conversation_id):
                return False
            rotation = _ConversationRotation(connection, conversation_id)
            await rotation.rewrite_leaves()
            await rotation.rewrite_inner_blocks()
            await rotation.rewrite_references()
        counts.update(rotation.counts)
        return True
    return False


class _ConversationRotation:
    """Replaces the digests of one conversation, from the leaves up. The shape of each tree is kept."""

    def __init__(self, connection: Connection, conversation_id: str) -> None:
        self.counts = Counter[str]()
        self._connection = connection
        self._conversation_id = conversation_id
        self._scope = UUID(bytes=compute_scope(conversation_id))
        self._hasher = BlockHasher(self._scope.bytes)
        self._new_digests: dict[bytes, bytes] = {}
        """By old digest."""

    async def rewrite_leaves(self) -> None:
        query = sql.SQL("select digest, data from recibo.payload_blocks where scope = %(scope)s and {}")
        async with self._connection.cursor("leaves", binary=True) as cursor:
            await cursor.execute(query.format(_STALE_LEAF_SQL), _build_stale_leaf_parameters() | {"scope": self._scope})
            while rows := await cursor.fetchmany(_LEAF_BATCH_SIZE):
                blocks = {}
                for digest, data in rows:
                    try:
                        leaf = keyring.decrypt(data)
                    except Damaged, MissingKey:
                        self.counts["damaged"] += 1
                        continue
                    # A leaf with an invalid checksum is encrypted too, and stays invalid.
                    content = extract_leaf_content(leaf) or leaf
                    self._new_digests[digest.bytes] = self._hasher.compute_digest(content, LEAF_PREFIX)
                    blocks[digest.bytes] = keyring.encrypt(leaf)
                await self._replace_blocks(blocks)

    async def rewrite_inner_blocks(self) -> None:
        cursor = await self._connection.execute(
            "select digest, data from recibo.payload_blocks where scope = %s and recibo.is_payload_reference(data)",
            (self._scope,),
            binary=True,
        )
        inner_blocks, blocks = [], {}
        async for digest, data in cursor:
            with contextlib.suppress(Damaged):
                inner_blocks.append((digest.bytes, PayloadReference.from_bytes(data)))
        # An inner block covers more bytes than each of its children, so this order rewrites the children first.
        for digest, block in sorted(inner_blocks, key=lambda item: item[1].end):
            if (entries := self._map_entries(block)) != block.entries:
                blocks[digest] = dataclasses.replace(block, entries=entries).to_bytes()
                self._new_digests[digest] = self._hasher.compute_digest(blocks[digest])
        await self._replace_blocks(blocks)

    async def rewrite_references(self) -> None:
        for table, column, condition in _REFERENCE_COLUMNS:
            names = {"table": sql.Identifier(*table.split(".")), "column": sql.Identifier(column)}
            select_query = sql.SQL(
                "select ctid::text, {column} from {table} where recibo.is_payload_reference({column}) and {condition} "
                "for no key update"
            ).format(condition=sql.SQL(condition), **names)
            cursor = await self._connection.execute(select_query, {"id": self._conversation_id}, binary=True)
            updates = [
                (new_value, ctid) async for ctid, value in cursor if (new_value := self._map_reference(value)) != value
            ]
            update_query = sql.SQL("update {table} set {column} = %b where ctid = %s::tid").format(**names)
            await cursor.executemany(update_query, updates)
            self.counts["changed"] += len(updates)

    def _map_entries(self, reference: PayloadReference) -> bytes:
        return pack_entries((self._new_digests.get(digest, digest), size) for digest, size in reference.list_entries())

    def _map_reference(self, value: bytes) -> bytes:
        """Return `value` with the new digests. A damaged reference stays damaged."""
        with contextlib.suppress(Damaged, MissingKey):
            reference = PayloadReference.from_bytes(value)
            if (entries := self._map_entries(reference)) != reference.entries:
                value = dataclasses.replace(reference, entries=entries).to_bytes()
                head, tail = reference.decode_literal()
                literal = encode_literal(head, entries, tail)
                value = dataclasses.replace(reference, entries=entries, literal=literal).to_bytes()
        return value

    async def _replace_blocks(self, blocks: dict[bytes, bytes]) -> None:
        """Replace the block of each old digest in `blocks` with its new data, under its new digest."""
        await self._connection.execute(
            "delete from recibo.payload_blocks where scope = %s and digest = any(%s::uuid[])",
            (self._scope, [UUID(bytes=digest) for digest in blocks]),
        )
        await self._connection.execute(
            "insert into recibo.payload_blocks (scope, digest, data) "
            "select %s, * from unnest(%s::uuid[], %b::bytea[]) on conflict do nothing",
            (self._scope, [UUID(bytes=self._new_digests[digest]) for digest in blocks], list(blocks.values())),
        )
        self.counts["changed"] += len(blocks)
