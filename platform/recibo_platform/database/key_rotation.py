"""Tracks the encryption keys that stored values require, and re-encrypts all values with the active key."""

import base64
import contextlib
import dataclasses
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

import ormsgpack
from psycopg import errors, sql
from pydantic_core import from_json

from recibo_contracts.errors import SetupError, Unavailable
from recibo_platform.config.settings import Settings
from recibo_platform.database import langgraph_store, queries
from recibo_platform.database.block_rotation import rotate_blocks
from recibo_platform.database.connection import Transaction, open_connection
from recibo_platform.database.executor import Connection
from recibo_platform.database.read_only import check_writable
from recibo_platform.encryption.encrypted_columns import ENCRYPTED_COLUMNS
from recibo_platform.encryption.keyring import CIPHERTEXT_MARKER, Damaged, MissingKey, get_key_id, keyring
from recibo_platform.payloads.references import LEAF_PREFIX, REFERENCE_MARKER, PayloadReference

_MAX_PASSES = 10


async def load_keys(settings: Settings, connection: Connection) -> None:
    """Load the keyring and record its active key. Raise `SetupError` if a stored value requires a missing key."""
    keyring.load_keys(settings.encryption_keys.get_secret_value())
    used_key_ids = {name async for (name,) in await connection.execute("select id from recibo.encryption_keys")}
    if missing_key_ids := sorted(used_key_ids - set(map(get_key_id, keyring.key_prefixes))):
        raise SetupError(
            f"The database holds values encrypted with the key {missing_key_ids[0]}, "
            "which RECIBO_ENCRYPTION_KEYS lacks. "
            "Keep a key until `recibo rekey` has moved everything off it."
        )
    if keyring.active_key_prefix and (active_key_id := get_key_id(keyring.active_key_prefix)) not in used_key_ids:
        try:
            await check_writable(Transaction(connection))
        except Unavailable as error:
            raise SetupError(f"Can't record the new first key of RECIBO_ENCRYPTION_KEYS. {error}") from None
        await connection.execute(
            "insert into recibo.encryption_keys values (%s) on conflict do nothing", (active_key_id,)
        )


async def rotate_keys(settings: Settings) -> tuple[int, int]:
    """Encrypt every value with the first key while the services run. Return the changed and the damaged count."""
    async with await open_connection(settings) as reader, await open_connection(settings) as writer:
        await check_writable(Transaction(writer))
        await load_keys(settings, writer)
        changed_count = 0
        for _ in range(_MAX_PASSES):
            counts: Counter[str] = Counter()
            if keyring.active_key_prefix:
                await _encrypt_inline_values(reader, writer, counts)
                await queries.registry.clear_dead_letter_samples(Transaction(writer))
                await queries.item_embeddings.delete_plaintext_embeddings(Transaction(writer))
            await rotate_blocks(writer, counts)
            for table, column in ENCRYPTED_COLUMNS:
                if table != "recibo.payload_blocks":
                    await _rekey_column(reader, writer, table, column, counts)
            await _rekey_items(reader, writer, counts)
            changed_count += counts["changed"]
            if not (counts["changed"] or counts["moved"]):
                await writer.execute(
                    "delete from recibo.encryption_keys where id <> %s", (get_key_id(keyring.active_key_prefix),)
                )
                return changed_count, counts["damaged"]
    raise SetupError(
        "A service still writes with another key. Give every service the same first key, and run this again."
    )


async def _rekey_column(reader: Connection, writer: Connection, table: str, column: str, counts: Counter[str]) -> None:
    """Re-encrypt one column. A row that is updated concurrently is left for the next pass."""
    names = {"table": sql.Identifier(*table.split(".")), "column": sql.Identifier(column)}
    stale_condition = (
        "substring({column} for 5) <> %s and octet_length({column}) > 0"
        if keyring.active_key_prefix
        else "substring({column} for 1) = %s"
    )
    select_query = sql.SQL("select ctid::text, {column} from {table} where " + stale_condition).format(**names)
    update_query = sql.SQL("update {table} set {column} = %b where ctid = %s::tid and {column} = %b").format(**names)
    async for ctid, value in _scan_rows(reader, select_query, (keyring.active_key_prefix or CIPHERTEXT_MARKER,)):
        try:
            new_value = _reencrypt_value(value)
        except Damaged, MissingKey:  # This process has every key in use, so an unknown key id also means corruption.
            counts["damaged"] += 1
            continue
        if new_value == value:
            continue
        async with _asynchronous_transaction(writer):
            counts[
                "changed" if (await writer.execute(update_query, (new_value, ctid, value))).rowcount else "moved"
            ] += 1


def _reencrypt_value(value: bytes) -> bytes:
    """Return `value` under the active key. Only the literal of a reference is encrypted."""
    if not value.startswith(REFERENCE_MARKER):
        return keyring.encrypt(keyring.decrypt(value))
    reference = PayloadReference.from_bytes(value)
    if not reference.literal or reference.literal.startswith(keyring.active_key_prefix or LEAF_PREFIX):
        return value
    return dataclasses.replace(reference, literal=keyring.encrypt(keyring.decrypt(reference.literal))).to_bytes()


async def _rekey_items(reader: Connection, writer: Connection, counts: Counter[str]) -> None:
    """Re-encrypt the Store's values, which are JSON documents with the ciphertext in a text field."""
    update_query = "update store set value = %s::jsonb where ctid = %s::tid and value = %s::jsonb"
    async for ctid, value in _scan_rows(reader, b"select ctid::text, value::text from store", ()):
        try:
            stored = from_json(value)
            data = (
                base64.b64decode(stored[langgraph_store.ENCRYPTED_FIELD])
                if langgraph_store.ENCRYPTED_FIELD in stored
                else value.encode()
            )
            if (
                data.startswith(keyring.active_key_prefix)
                if keyring.active_key_prefix
                else langgraph_store.ENCRYPTED_FIELD not in stored
            ):
                continue
            new_value = langgraph_store.encrypt_item(keyring.decrypt(data))
            async with _asynchronous_transaction(writer):
                counts[
                    "changed" if (await writer.execute(update_query, (new_value, ctid, value))).rowcount else "moved"
                ] += 1
        except MissingKey, TypeError, ValueError, errors.DataError:
            counts["damaged"] += 1


async def _encrypt_inline_values(reader: Connection, writer: Connection, counts: Counter[str]) -> None:
    """Move to encrypted blobs the short strings and numbers that were stored in checkpoints' JSON without a key."""
    async for columns in _scan_rows(reader, queries.encryption.list_inline_values.text, ()):
        row = queries.encryption.InlineValueRow(*columns)
        async with _asynchronous_transaction(writer):
            await queries.encryption.move_inline_value_to_blob(
                Transaction(writer),
                thread_id=row.thread_id,
                namespace=row.namespace,
                id=row.id,
                channel=row.channel,
                version=row.version,
                blob=ormsgpack.packb(row.value),
            )
        counts["changed"] += 1


async def _scan_rows(reader: Connection, query: bytes | sql.Composed, values: tuple[bytes, ...]) -> AsyncIterator[Any]:
    async with reader.transaction(), reader.cursor("stale", binary=True) as cursor:
        cursor.itersize = 16
        await cursor.execute(query, values)
        async for row in cursor:
            yield row


@contextlib.asynccontextmanager
async def _asynchronous_transaction(writer: Connection) -> AsyncIterator[None]:
    """Commit without waiting for the WAL flush. The synchronous commit that deletes the old key ids flushes it."""
    async with writer.transaction():
        await writer.execute("set local synchronous_commit = off")
        yield
