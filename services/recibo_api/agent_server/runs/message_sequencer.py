"""Orders the live and replayed messages of a run's stream, so that each event is delivered once or reported lost."""

from collections.abc import Iterator

from pydantic import ValidationError

from recibo_api.agent_server.runs.events import GraphEvent, StreamGap
from recibo_api.agent_server.runs.models import Run
from recibo_contracts import limits
from recibo_contracts.run_streams import RunStreamMessage, StreamPosition

MAX_PENDING_BYTES = 4 * limits.MIB
"""Above this size, the undelivered messages of a slow client are dropped. A replay supplies them again."""
_MESSAGE_OVERHEAD_BYTES = 500
_BEFORE_FIRST_ATTEMPT = -1


class MessageSequencer:
    """Does no I/O. Call `add_message` at any time, and `start_run` before any other method."""

    def __init__(self) -> None:
        self.next_position = StreamPosition(_BEFORE_FIRST_ATTEMPT, 0)
        self._is_between_attempts = True
        self._adopts_first_message = False
        self._pending: dict[StreamPosition, tuple[RunStreamMessage, bytes]] = {}
        self._pending_bytes = 0
        self._highest_position: StreamPosition | None = None
        self._parts: list[bytes] = []
        self._resumed_attempts: tuple[int, ...] = ()
        self._last_attempt = float("inf")

    def start_run(self, run: Run, after: StreamPosition | None, *, adopts_first_message: bool = False) -> None:
        """Deliver the events that follow `after`, or else all those of `run`, or else those from the first message."""
        if after:
            self.next_position, self._is_between_attempts = StreamPosition(after.attempt, after.number + 1), False
        elif run.segment and not adopts_first_message:
            self.next_position = StreamPosition(run.first_event + 1, 0)
        self._adopts_first_message = adopts_first_message
        self.update_run(run)

    def update_run(self, run: Run) -> None:
        self._last_attempt = float("inf") if run.last_event is None else run.last_event
        self._resumed_attempts = tuple(number for number in run.resumed_attempts if number <= self._last_attempt)

    def add_message(self, message: bytes) -> None:
        try:
            header, data = RunStreamMessage.decode(message)
        except ValidationError:  # The hole that it leaves is reported.
            return
        position = header.position
        self._highest_position = max(position, self._highest_position or position)
        if position >= self.next_position and position not in self._pending:
            if self._pending_bytes > MAX_PENDING_BYTES:
                self._pending, self._pending_bytes = {}, 0
            self._pending[position] = header, data
            self._pending_bytes += len(data) + _MESSAGE_OVERHEAD_BYTES

    @property
    def has_hole(self) -> bool:
        """After `drain_events`, whether a message of this run is known to be missing or to be undeliverable."""
        if self._highest_position is None or self._highest_position < self.next_position:
            return False
        return self._last_attempt == float("inf") or not self._has_delivered_attempts

    @property
    def _has_delivered_attempts(self) -> bool:
        return self._is_between_attempts and not self._expects_first_attempt and self._find_next_attempt() is None

    @property
    def _expects_first_attempt(self) -> bool:
        return self.next_position.attempt == _BEFORE_FIRST_ATTEMPT

    def is_complete(self, run: Run) -> bool:
        """Return whether every event of the ended `run` was delivered or reported as lost."""
        if self.has_hole:
            return False
        if run.is_waiting and run.is_resident:  # Its attempt has no last message yet.
            return self._highest_position is not None or self._adopts_first_message
        if self._expects_first_attempt:
            is_rejected = run.error is not None and run.error.category == "invalid_input"
            return is_rejected or not run.has_started or (self._adopts_first_message and run.is_waiting)
        return self._has_delivered_attempts

    def drain_events(self) -> Iterator[GraphEvent | StreamGap]:
        """Yield the events that are next in sequence. `add_message` may be called between two of them."""
        while self._pending and (position := self._find_deliverable_position()):
            header, data = self._pending.pop(position)
            self._pending_bytes -= len(data) + _MESSAGE_OVERHEAD_BYTES
            self._adopts_first_message, self._is_between_attempts = False, header.is_last
            self.next_position = (
                StreamPosition(header.attempt + 1, 0)
                if header.is_last
                else StreamPosition(header.attempt, header.number + 1)
            )
            if event := self._assemble_event(header, data):
                yield event

    def skip_hole(self) -> bool:
        """Continue from the earliest pending message, or after all known ones. Return False if there is none."""
        self._parts = []
        if positions := self._list_pending_positions():
            self.next_position = min(positions)
        elif self.has_hole and self._highest_position and self._highest_position.attempt <= self._last_attempt:
            self.next_position = StreamPosition(self._highest_position.attempt, self._highest_position.number + 1)
        else:
            return False
        self._is_between_attempts = False
        return True

    def _list_pending_positions(self) -> list[StreamPosition]:
        return [
            position
            for position in self._pending
            if position >= self.next_position and position.attempt <= self._last_attempt
        ]

    def _find_next_attempt(self) -> int | None:
        return min((number for number in self._resumed_attempts if number >= self.next_position.attempt), default=None)

    def _find_deliverable_position(self) -> StreamPosition | None:
        if not self._is_between_attempts:
            return self.next_position if self.next_position in self._pending else None
        position = min(self._list_pending_positions(), default=None)
        if position is None or self._adopts_first_message:
            return position
        if self._expects_first_attempt:
            return position if self._pending[position][0].is_first_attempt else None
        return position if position == (self._find_next_attempt(), 0) else None

    def _assemble_event(self, header: RunStreamMessage, data: bytes) -> GraphEvent | StreamGap | None:
        if header.name is None:
            return None
        if header.part_count == 0:
            return StreamGap("too_large", "|".join((header.name, *header.namespace)))
        if header.part_index != len(self._parts):  # The event's first parts were in a gap.
            return None
        self._parts.append(data)
        if len(self._parts) < header.part_count:
            return None
        data, self._parts = b"".join(self._parts), []
        return GraphEvent(header.name, header.namespace, data, header.position)
