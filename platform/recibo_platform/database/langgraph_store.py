"""Writes, encrypts, expires and erases the items of LangGraph's Store."""

import base64
import binascii
from typing import Any, Literal

from psycopg import errors
from pydantic_core import from_json, to_json

from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import InvalidPayload, LimitExceeded
from recibo_contracts.reserved_labels import build_user_label
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.tenants import qualify_conversation_id
from recibo_platform.database import queries
from recibo_platform.database.connection import Database, describe_database_error
from recibo_platform.database.query import Session
from recibo_platform.encryption.keyring import Damaged, keyring

ENCRYPTED_FIELD = "recibo_sealed"
"""The only field of an encrypted item's value. The column requires JSON, so it cannot store the ciphertext directly."""
MAX_NAME_BYTES = 2000
_DELETE_BATCH_SIZE = 1000
_VALUE_CODEC: Codec[Any] = Codec(Any, "A Store item")


def encrypt_item(data: bytes) -> str:
    """Return the JSON to store for the value `data`, which is `data` itself if encryption is off."""
    return (
        to_json({ENCRYPTED_FIELD: base64.b64encode(keyring.encrypt(data)).decode()})
        if keyring.active_key_prefix
        else data
    ).decode()


def decrypt_item(value: dict[str, Any]) -> dict[str, Any]:
    """Return the plaintext of the stored `value`, or raise `Damaged` if it was modified."""
    try:
        return (
            dict(from_json(keyring.decrypt(base64.b64decode(value[ENCRYPTED_FIELD]))))
            if ENCRYPTED_FIELD in value
            else value
        )
    except binascii.Error, TypeError, ValueError:
        raise Damaged("An encrypted Store item was changed in the database, and can't be decrypted.") from None


async def write_item(
    session: Session,
    fence: tuple[str, str] | None,
    prefix: str,
    key: str,
    value: dict[str, Any] | None,
    ttl: float | None,
    index: list[str] | Literal[False] | None = None,
    caller: Principal | None = None,
) -> bool:
    """Write an item, or delete it if `value` is None. Return False if the fencing token is no longer valid.

    `fence` is an execution's id and fencing token, or None for a write through the API. `ttl` is in minutes.
    `index` is the argument of LangGraph's `put`. `caller` is the API's caller, whose erasure deletes the item.
    """
    if len(f"{prefix}{key}".encode(errors="replace")) > MAX_NAME_BYTES:
        raise LimitExceeded(f"A Store item's namespace and key may take {MAX_NAME_BYTES:,} bytes together.")
    if value and ENCRYPTED_FIELD in value:
        raise InvalidPayload(f"A Store item can't have the field '{ENCRYPTED_FIELD}', which marks an encrypted one.")
    try:
        return bool(
            await queries.store_items.write_item(
                session,
                execution_id=fence[0] if fence else None,
                token=fence[1] if fence else None,
                prefix=prefix,
                key=key,
                value=None if value is None else encrypt_item(_VALUE_CODEC.encode(value)),
                ttl_minutes=ttl,
                writer_prefix=qualify_conversation_id(caller.tenant, "") if caller else None,
                writer_labels=to_json(build_user_label(caller.name)).decode() if caller else None,
                index_fields=None if index is None else list(index or ()),
            )
        )
    except errors.DataError as error:  # The error's detail is omitted, because it would quote the value.
        raise InvalidPayload(f"PostgreSQL can't store this Store item: {describe_database_error(error)}.") from None


async def delete_expired_items(database: Database) -> None:
    while len(await queries.store_items.delete_expired_items(database, limit=_DELETE_BATCH_SIZE)) == _DELETE_BATCH_SIZE:
        pass


async def erase_items(database: Database, labels: dict[str, str], tenant: str | None) -> None:
    """Delete the items that removed executions with all of `labels` wrote, in `tenant` or else in every tenant."""
    async with database.transaction() as session:
        await queries.legal_holds.lock_holds(session, is_exclusive=False)
        await queries.store_items.erase_items(
            session, labels=to_json(labels).decode(), conversation_prefix=qualify_conversation_id(tenant, "")
        )
