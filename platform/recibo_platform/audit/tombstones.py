"""Updates the log when erasure or retention deletes executions."""

import time
from collections import defaultdict

from recibo_contracts.calls.models import Principal
from recibo_contracts.ids import get_execution_id
from recibo_platform.audit.actions import QueuedEntry, build_action, enqueue_entries, format_time
from recibo_platform.audit.call_records import build_call_entry, iterate_records
from recibo_platform.audit.digests import generate_salt
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.encryption.audit_keys import audit_keyring

ERASURE_ACTION, EXPIRY_ACTION = "erase_execution", "expire_execution"
TOMBSTONE_ACTIONS = (ERASURE_ACTION, EXPIRY_ACTION)


async def record_removal(session: Session, execution_ids: list[str], eraser: Principal | None) -> None:
    """Delete the secrets of the executions' entries, and queue a signed tombstone for each execution.

    Call it in the transaction that has locked the executions, before it deletes them. `eraser` is None for retention,
    which leaves no tombstone for an execution without entries.

    Raises:
        Unavailable: The log is on, and this process has no signing key.
    """
    # This statement waits for a concurrent append, so the next one sees the entries that it has moved.
    queued_rows = await queries.audit.clear_queued_entries(
        session, execution_ids=execution_ids, keeps_actions=audit_keyring.signer is not None
    )
    executions = await queries.audit.clear_entry_secrets(session, execution_ids=execution_ids)
    entries = []
    # A tombstone names the calls that were already deleted, so that it doesn't excuse their removal.
    missing_ids = defaultdict(set, {execution.id: set(execution.missing_call_ids or ()) for execution in executions})
    if audit_keyring.signer or (await queries.audit.get_audit_head(session))[0].head:
        logged_at = format_time(time.time())
        async for call_id, record in iterate_records(session, sorted({row.subject for row in queued_rows})):
            entry = build_call_entry(call_id, record, generate_salt(), logged_at)
            entries.append(QueuedEntry(call_id, audit_keyring.sign_document(entry), None))
            if record is None:
                missing_ids[get_execution_id(call_id)].add(call_id)
    queued_execution_ids = {get_execution_id(entry.subject) for entry in entries}
    for execution in executions:
        if eraser or execution.has_entries or execution.id in queued_execution_ids:
            fields = {"flow": execution.flow, "tenant": execution.tenant, "ancestor_flows": execution.ancestor_flows}
            fields["missing_calls"] = sorted(missing_ids[execution.id])
            detail = {name: value for name, value in fields.items() if value}
            entries.append(build_action(ERASURE_ACTION if eraser else EXPIRY_ACTION, eraser, execution.id, detail))
    if entries:
        await enqueue_entries(session, entries)
