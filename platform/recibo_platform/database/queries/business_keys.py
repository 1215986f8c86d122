"""Business keys: their owners, the calls that wait for them, and their release after an undo."""

# mypy: disable-error-code="empty-body"

from typing import NamedTuple

from recibo_platform.database.queries.common_rows import CallIdRow
from recibo_platform.database.query import query


@query
def claim_unused_keys(*, effects: list[str], keys: list[str], call_ids: list[str]) -> list[CallIdRow]:
    """Make each call the owner of its key, unless that key is already stored. Return the new owners."""


class BusinessKeyRow(NamedTuple):
    owner_call_id: str
    undone: bool
    generation: int


@query
def lock_business_key(*, effect: str, key: str, call_id: str) -> list[BusinessKeyRow]:
    """Lock a business key, and make `call_id` its owner if it has none."""


class KeyOwnerRow(NamedTuple):
    receipt: str
    output: bytes | None
    edited_input: bytes | None
    is_provisional: bool


@query
def get_key_owner(*, call_id: str, owner_call_id: str) -> list[KeyOwnerRow]:
    """Return the call `owner_call_id`, and whether its result is provisional for `call_id`."""


class RequestedInputRow(NamedTuple):
    id: str
    input: bytes


@query
def list_requested_inputs(*, ids: list[str]) -> list[RequestedInputRow]:
    """Return the input of each call as it was before any edit by an approver."""


@query
def list_undoable_key_owners(*, execution_ids: list[str]) -> list[CallIdRow]:
    """Return the executions' calls that own a business key and whose effect is undone or can still be undone."""


@query
def transfer_business_key(*, call_id: str, effect: str, key: str) -> None:
    """Make `call_id` the owner of a business key."""


class KeyGenerationRow(NamedTuple):
    generation: int


@query
def release_business_key(*, effect: str, key: str, owner_call_id: str) -> list[KeyGenerationRow]:
    """Release an undone key. Returns no row unless `owner_call_id` owns the key and was undone."""


class KeyWaitRow(NamedTuple):
    id: str
    is_marked: bool
    owner_call_id: str | None
    blocked_executions: list[str]


@query
def list_key_waits() -> list[KeyWaitRow]:
    """Return the calls that wait for the execution of their key's owner to end, or are marked as deadlocked."""
