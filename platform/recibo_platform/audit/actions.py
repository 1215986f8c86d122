"""Records a decision or an operator action for the audit log, in the transaction that performs it.

The recording process signs the action, so a row that is inserted into the queue with SQL can't pass as one.
"""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

lazy import rfc8785

from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import Unavailable
from recibo_platform.audit.digests import PRIVATE_DETAIL, compute_digests, generate_salt
from recibo_platform.database import queries
from recibo_platform.database.batch_parameters import PayloadBuffer, encode_rows
from recibo_platform.database.query import Session
from recibo_platform.encryption.audit_keys import audit_keyring

DATABASE_SUBJECT = "database"
"""The subject of the commands that act on the database directly. They may run without a key, as in a recovery."""
VOTE_ACTION, ANSWER_ACTION, RESTORE_ACTION = "vote", "answer", "record_restore"
RESOLVE_ACTION, ACKNOWLEDGE_ACTION = "resolve", "acknowledge_alert"
PLACE_HOLD_ACTION, RELEASE_HOLD_ACTION, HOLD_SUBJECT_PREFIX = "place_hold", "release_hold", "hold:"


class QueuedEntry(NamedTuple):
    subject: str
    entry: str
    secret: bytes | None


def format_time(timestamp: float) -> str:
    """Return Unix seconds in the log's format, in which the order of texts is the order of times."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


async def record_action(
    session: Session,
    action: str,
    principal: Principal | None,
    subject: str,
    detail: Mapping[str, Any] | None = None,
    *,
    private_detail: Mapping[str, Any] | None = None,
    payloads: Mapping[str, bytes] | None = None,
) -> None:
    """Queue an entry in the transaction `session`. The ledger appends it to the log after the commit.

    Args:
        session: The transaction that performs the action.
        action: A verb, such as `cancel`.
        principal: The actor, whose name stays in the log permanently. None if `private_detail` has the name.
        subject: An execution id, a call id, or `KIND:NAME` for another object.
        detail: JSON values that stay in the log permanently, so they must contain no personal data.
        private_detail: JSON values that are encrypted at rest, and deleted with the execution of `subject`.
        payloads: Values of which the entry gets only salted digests.

    Raises:
        Unavailable: The log is on, and this process has no signing key.
    """
    await enqueue_entries(session, [build_action(action, principal, subject, detail, private_detail, payloads)])


async def record_execution_action(
    session: Session,
    action: str,
    principal: Principal,
    execution_id: str,
    detail: Mapping[str, Any] | None = None,
    *,
    payloads: Mapping[str, bytes] | None = None,
) -> None:
    """Like `record_action`, but a name that may be a customer's is a private detail, which erasure deletes.

    Only the name of an operator, or of the integration that acts for `principal`, stays in the log permanently.
    """
    actor: Principal | None = principal
    if principal.via or not principal.has_any_grant(("operator",)):
        actor = Principal(name=principal.via, roles=()) if principal.via else None
    private_detail = None if actor is principal else {"by": principal.name}
    await record_action(session, action, actor, execution_id, detail, private_detail=private_detail, payloads=payloads)


def build_action(
    action: str,
    principal: Principal | None,
    subject: str,
    detail: Mapping[str, Any] | None = None,
    private_detail: Mapping[str, Any] | None = None,
    payloads: Mapping[str, bytes] | None = None,
) -> QueuedEntry:
    """Return the signed entry of an action. The arguments are those of `record_action`."""
    salt, private_json = generate_salt(), rfc8785.dumps(dict(private_detail)) if private_detail else b""
    payloads = {**(payloads or {}), **({PRIVATE_DETAIL: private_json} if private_json else {})}
    fields = {
        "type": "action",
        "name": action,
        "subject": subject,
        "at": format_time(time.time()),
        "by": principal and principal.name,
        "via": principal and principal.via,
        "detail": dict(detail or {}),
        "digests": compute_digests(salt, payloads),
    }
    entry = audit_keyring.sign_document({name: value for name, value in fields.items() if value})
    return QueuedEntry(subject, entry, salt + private_json if payloads else None)


async def enqueue_entries(session: Session, entries: Sequence[QueuedEntry]) -> None:
    """Queue `entries` in the transaction `session`. Raise `Unavailable` if they lack a signature that they need."""
    secrets, rows = PayloadBuffer(), []
    for subject, entry, secret in entries:
        start, size = secrets.add(secret)
        rows.append({"subject": subject, "entry": entry, "start": start, "size": size})
    lacks_signature = not audit_keyring.signer and any(entry.subject != DATABASE_SUBJECT for entry in entries)
    (log,) = await queries.audit.enqueue_audit_entries(
        session, entries=encode_rows(rows), secrets=secrets.to_bytearray(), lacks_signature=lacks_signature
    )
    if log.is_started and lacks_signature:
        raise Unavailable(
            "The audit log is on, but this service has no key to sign the action. "
            "Give the API and the ledger the same RECIBO_AUDIT_KEYS."
        )
