"""Detects a restore by comparing the database with high-water marks that are kept outside it.

Ledgers and orchestrators periodically commit a mark, and keep it in memory and in NATS. A database that lacks one of
these marks has lost acknowledged commits. After each start of PostgreSQL, the view `recibo.current_incarnation` is
empty until a process has compared the marks, so no claim or direct grant can precede the comparison.
"""

import asyncio
import contextlib
from collections.abc import Sequence

from recibo_contracts.errors import Unavailable
from recibo_platform.database import queries
from recibo_platform.database.connection import detect_restore
from recibo_platform.database.query import Session
from recibo_platform.messaging.mark_store import HighWaterMark, MarkStore
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.runtime.periodic_task import PeriodicTask
from recibo_platform.runtime.service import Service

MARK_INTERVAL_SECONDS = 0.5
_SINGLE_CHECK_TIMEOUT_SECONDS = 1


class RestoreDetector:
    def __init__(self, database: Session, store: MarkStore) -> None:
        self._database = database
        self._store = store
        self._marks_by_database_id: dict[str, HighWaterMark] = {}

    async def verify_and_advance_mark(self) -> None:
        """Record a restore if the database lacks this process's mark or the stored one. Then replace both marks."""
        (server,) = await queries.restore.get_current_server(self._database)
        try:
            stored = await self._store.read_mark(server.database_id)
        except Unavailable:
            await self._verify_and_advance(server, None, has_all_marks=False)
            raise
        mark = await self._verify_and_advance(server, stored.mark if stored else None, has_all_marks=True)
        # The replacement is conditional, so it never overwrites a mark that no process has compared.
        if stored:
            await self._store.replace_mark(server.database_id, stored, mark)

    async def _verify_and_advance(
        self, server: queries.restore.ServerRow, stored_mark: HighWaterMark | None, has_all_marks: bool
    ) -> HighWaterMark:
        marks = [mark for mark in (self._marks_by_database_id.get(server.database_id), stored_mark) if mark]
        await verify_marks(self._database, server, marks, has_all_marks)
        rows = await queries.restore.advance_high_water_mark(
            self._database, database_id=server.database_id, server_started_at=server.started_at
        )
        if not rows:
            raise Unavailable("PostgreSQL restarted during the comparison of high-water marks.")
        mark = self._marks_by_database_id[server.database_id] = HighWaterMark(*rows[0])
        return mark


async def verify_marks(
    session: Session, server: queries.restore.ServerRow, marks: Sequence[HighWaterMark], has_all_marks: bool
) -> None:
    """Record a restore if the database lacks one of `marks`. If `has_all_marks`, allow work on `server`."""
    rows = await queries.restore.verify_high_water_marks(
        session,
        database_id=server.database_id,
        server_started_at=server.started_at,
        mark_servers=[mark.server_started_at for mark in marks],
        mark_times=[mark.written_at for mark in marks],
        has_all_marks=has_all_marks,
    )
    if any(row.is_restored for row in rows):
        await detect_restore(session)


async def start_restore_detector(service: Service, database: Session, bus: MessageBus) -> None:
    """Verify and advance the marks now, every `MARK_INTERVAL_SECONDS`, and when `service` stops."""
    detector = RestoreDetector(database, MarkStore(bus))

    async def verify_mark_with_timeout() -> None:
        with contextlib.suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_SINGLE_CHECK_TIMEOUT_SECONDS):
                await detector.verify_and_advance_mark()

    await verify_mark_with_timeout()
    service.exit_stack.push_async_callback(verify_mark_with_timeout)
    service.start_background_task(
        PeriodicTask("high-water mark", detector.verify_and_advance_mark, MARK_INTERVAL_SECONDS).run()
    )
