"""Caches recently granted calls, so that the ledger can record a fast success without loading the call again."""

import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping

from recibo_contracts import messages
from recibo_contracts.calls.models import Attempt
from recibo_platform.engine.calls.call_service import StoredCall

GRANT_TTL_SECONDS = 1.0


class GrantCache:
    def __init__(self) -> None:
        self._calls: OrderedDict[str, tuple[float, StoredCall]] = OrderedDict()
        """The monotonic insertion time and the call, by attempt token, oldest first."""

    def add_grants(self, grants: Iterable[tuple[StoredCall, Attempt]]) -> None:
        now = time.monotonic()
        for call, attempt in grants:
            if call.saved_row and call.receipt.active_attempt is attempt:
                self._calls[attempt.token] = now, call.copy_after_save(call.saved_row.now)

    def pop_succeeded_calls(self, items_by_call_id: Mapping[str, messages.Claim]) -> dict[str, StoredCall]:
        """Remove and return the cached calls whose item reports a success, by call id.

        A stale entry is harmless, because the save compares the version of each call.
        """
        now, succeeded_calls = time.monotonic(), {}
        while self._calls and next(iter(self._calls.values()))[0] < now - GRANT_TTL_SECONDS:
            self._calls.popitem(last=False)
        for call_id, item in items_by_call_id.items():
            if isinstance(item, messages.AttemptReport) and item.outcome == "succeeded" and item.token in self._calls:
                cached_at, call = self._calls.pop(item.token)
                if call.receipt.id == call_id:
                    call.advance_time(now - cached_at)
                    succeeded_calls[call_id] = call
        return succeeded_calls
