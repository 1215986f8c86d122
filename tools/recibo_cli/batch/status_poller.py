"""Polls a batch's statuses by listing its flow's executions, which takes one request per 1,000 executions."""

import time
from collections.abc import Callable

from recibo.client import Client
from recibo_cli.batch.items import BatchItem
from recibo_contracts.http import ENDED

MAX_PAGE_SIZE = 1000
MIN_POLL_INTERVAL_SECONDS = 0.25
MAX_POLL_INTERVAL_SECONDS = 10
POLL_DURATION_MULTIPLIER = 5
"""The delay between polls grows by this multiple of a poll's duration, so that polling barely slows a large batch."""
TERMINAL_STATUSES = {*ENDED, "erased"}


def is_in_progress(item: BatchItem) -> bool:
    return item.execution_id is not None and item.status not in TERMINAL_STATUSES and item.status != "needs_attention"


def poll_until_finished(client: Client, flow: str, items: list[BatchItem], on_poll: Callable[[], None]) -> None:
    """Poll until every execution has ended, including its undo, or needs attention. Call `on_poll` after each poll."""
    while any(map(is_in_progress, items)):
        started_at = time.monotonic()
        _refresh_statuses(
            client,
            flow,
            {item.execution_id: item for item in items if item.execution_id and item.status not in TERMINAL_STATUSES},
        )
        on_poll()
        if any(map(is_in_progress, items)):
            time.sleep(
                min(
                    MIN_POLL_INTERVAL_SECONDS + (time.monotonic() - started_at) * POLL_DURATION_MULTIPLIER,
                    MAX_POLL_INTERVAL_SECONDS,
                )
            )


def _refresh_statuses(client: Client, flow: str, items_by_id: dict[str, BatchItem]) -> None:
    """Update each item from the flow's execution list, which is in descending ID order.

    Each page starts at the highest pending ID, which skips any number of unrelated executions.
    """
    pending_ids = sorted(items_by_id)
    while pending_ids:
        cursor = f"{int(pending_ids[-1], 16) + 1:0{len(pending_ids[-1])}x}"
        page = client.executions(flow=flow, cursor=cursor, limit=min(2 * len(pending_ids), MAX_PAGE_SIZE))
        executions_by_id = {execution.execution_id: execution for execution in page.items}
        while pending_ids and pending_ids[-1] >= (page.next or ""):
            if execution := executions_by_id.get(execution_id := pending_ids.pop()):
                items_by_id[execution_id].update_from_execution(execution)
            else:
                items_by_id[execution_id].mark_erased()
