"""Reads the pages and the exports of queries across executions."""

import contextlib
import gc
from collections.abc import Iterable, Iterator

from recibo.client import CallFilters, Client
from recibo.errors import ApiError
from recibo_contracts.errors import NotFound
from recibo_contracts.ids import suggest_name
lazy from recibo_cli.rendering.text import escape_text
lazy from recibo_contracts.http import Page
lazy from recibo_contracts.http.search import CallSummary


def fetch_full_page(client: Client, filters: CallFilters, limit: int, cursor: str | None) -> Page[CallSummary]:
    """Return `limit` calls, or all that remain. The API may end a page early."""
    calls: list[CallSummary] = []
    while True:
        page = client.search_calls(**filters, limit=limit - len(calls), cursor=cursor)
        calls, cursor = calls + page.items, page.next
        if cursor is None or len(calls) == limit:
            return Page(items=calls, next=cursor)


def iterate_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each line of `chunks` that ends with a line feed."""
    pending: list[bytes] = []
    for chunk in chunks:
        pending.append(chunk)
        if b"\n" in chunk:
            *lines, remainder = b"".join(pending).split(b"\n")
            pending = [remainder]
            yield from lines


def raise_if_unknown_capability(client: Client, name: str) -> None:
    """Call this only after a query has matched nothing, because a removed effect may still have calls."""
    try:
        names = [item.name for item in client.capabilities().items]
    except ApiError as error:
        if error.status == 403:  # A caller that is limited to a tenant or to flows may not list them.
            return
        raise
    if name not in names:
        raise NotFound(f"There is no effect '{escape_text(name)}'. {suggest_name(name, names)}")


@contextlib.contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Each collection would traverse the rows of a large statement, which have no reference cycles."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
