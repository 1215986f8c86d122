"""The terms by which a call is found: digests of its business key, its idempotency key and its voters' names."""

from collections.abc import AsyncIterator

from recibo_contracts.ids import hash_parts
from recibo_platform.database import queries
from recibo_platform.database.queries.call_search import QueuedReceiptRow
from recibo_platform.database.query import Session
from recibo_platform.engine.search.partial_receipts import PartialReceipt, parse_partial_receipt

_BATCH_SIZE = 500


def compute_term(filter_name: str, value: str) -> str:
    """Return the term for a filter of `CallSelection`. The value of `business_key` is the key's digest."""
    return hash_parts(filter_name, value)[:24]


def compute_terms(receipt: PartialReceipt) -> set[str]:
    terms = {compute_term("approver", vote.by.name) for vote in receipt.list_votes()}
    if receipt.key:
        terms |= {compute_term("business_key", receipt.key), compute_term("idempotency_key", receipt.idempotency_key)}
    return terms


async def iterate_queued_terms(session: Session) -> AsyncIterator[list[tuple[QueuedReceiptRow, set[str]]]]:
    """Yield batches of the calls whose terms are not indexed yet, each with its terms."""
    after = ""
    while rows := await queries.call_search.list_queued_receipts(session, after=after, limit=_BATCH_SIZE):
        receipts = (parse_partial_receipt(row.receipt, row.call_id) for row in rows)
        yield [(row, compute_terms(receipt) if receipt else set()) for row, receipt in zip(rows, receipts, strict=True)]
        if len(rows) < _BATCH_SIZE:
            return
        after = rows[-1].call_id
