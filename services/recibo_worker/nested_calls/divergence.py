"""The nondeterminism check: an attempt must request the calls that earlier attempts have recorded."""

import asyncio
import contextlib
import time

from recibo_contracts.nested_calls import NestedCall, RecordedCall
from recibo_worker.nested_calls.requests import RequestSender

MAX_DIVERGENCE_GRACE_SECONDS = 60.0
"""The longest time for which a new effect waits for the attempt's other tasks to request the recorded ones."""


class DivergenceChecker:
    """`deadline` is on the `time.monotonic` clock."""

    def __init__(
        self, send_request: RequestSender, deadline: float, max_grace_seconds: float, *, has_recorded_calls: bool
    ) -> None:
        self._send_request = send_request
        self._deadline = deadline
        self._max_grace_seconds = max_grace_seconds
        self._is_history_loaded = not has_recorded_calls
        self._history_lock = asyncio.Lock()
        self._unmatched_calls: dict[str, RecordedCall] = {}
        """The calls of earlier attempts that this attempt has not requested."""
        self._match_event = asyncio.Event()

    async def check_request(self, call_id: str, nested: NestedCall) -> None:
        """Block a new call until the recorded calls that it may replace are requested, or else stop the execution."""
        await self._load_recorded_calls()
        if self._unmatched_calls.pop(call_id, None):
            self._match_event.set()
            return
        grace_seconds = min(self._max_grace_seconds, (self._deadline - time.monotonic()) / 2)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                while self._list_blocking_ids(nested):
                    self._match_event.clear()
                    await self._match_event.wait()
        if blocking_ids := self._list_blocking_ids(nested):
            await self._send_request("report_divergence", blocking_ids, nested)

    async def check_completion(self) -> None:
        """Stop the execution if the handler has returned without requesting a recorded effect."""
        await self._load_recorded_calls()
        if skipped_ids := [call.id for call in self._unmatched_calls.values() if call.may_be_applied]:
            await self._send_request("report_divergence", skipped_ids)

    def _list_blocking_ids(self, nested: NestedCall) -> list[str]:
        return [
            call.id
            for call in self._unmatched_calls.values()
            if call.name == nested.name or (call.may_be_applied and nested.kind == "effect")
        ]

    async def _load_recorded_calls(self) -> None:
        async with self._history_lock:
            if not self._is_history_loaded:
                self._unmatched_calls = {call.id: call for call in (await self._send_request("list")).recorded_calls}
                self._is_history_loaded = True
