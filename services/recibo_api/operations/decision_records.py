"""Records decisions about calls for the audit log and the inbox, in the transaction that saves each decision."""

import contextlib

from recibo_contracts.calls.models import Call
from recibo_platform.audit.actions import ANSWER_ACTION, VOTE_ACTION, record_action
from recibo_platform.audit.call_records import describe_decision
from recibo_platform.database import queries
from recibo_platform.database.query import Session
from recibo_platform.encryption.keyring import Damaged


async def record_decision(session: Session, call: Call) -> None:
    """Record the latest vote or the answer of `call`, with the input that it is for.

    The person may be a customer, so the name is a private detail, which erasure deletes.
    """
    receipt = call.receipt
    decision = receipt.decision or (receipt.approval_state.votes[-1] if receipt.approval_state else None)
    assert decision is not None
    await queries.inbox.insert_decision(
        session,
        call_id=receipt.id,
        principal=decision.by.name,
        tenant=decision.by.tenant,
        approved=decision.approved,
        comment=decision.comment,
    )
    payloads = {} if call.output is None else {"output": call.output}
    with contextlib.suppress(Damaged):  # An approver must be able to reject a call whose input is corrupt.
        # The transaction has locked the call, so this is the input after any edit by this vote.
        payloads["input"] = (await queries.calls.get_call_input(session, id=receipt.id))[0].input
    action, detail = (
        (ANSWER_ACTION, {}) if decision.approved is None else (VOTE_ACTION, {"approved": decision.approved})
    )
    await record_action(
        session, action, None, receipt.id, detail, private_detail=describe_decision(decision), payloads=payloads
    )
