"""Executes statements on psycopg's libpq layer. A cursor costs twice the CPU time, mostly for its setup."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import errors, generators, pq
from psycopg.abc import Transformer
from psycopg.adapt import AdaptersMap, Loader, PyFormat
from psycopg.adapt import Transformer as NewTransformer
from psycopg.waiting import Ready, Wait

from recibo_contracts.limits import MIB

_SUCCESS_STATUSES = (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK)
_MAX_RETAINED_BUFFER_BYTES = 8 * MIB


@dataclass(slots=True)
class _PreparedStatement:
    name: bytes | None
    transformer: Transformer
    has_loaders: bool = False

    def load_rows(self, result: pq.abc.PGresult, make_row: Callable[[Sequence[Any]], Any]) -> list[Any]:
        self.transformer.set_pgresult(result, set_loaders=not self.has_loaders)
        self.has_loaders = True
        try:
            return self.transformer.load_rows(0, result.ntuples, make_row)
        finally:
            self.transformer.set_pgresult(None, set_loaders=False)


class Connection(psycopg.AsyncConnection[Any]):
    _statements: dict[bytes, _PreparedStatement]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._statements = {}
        self.has_large_buffer = False
        """Whether a statement has enlarged libpq's send buffer, which is freed only with the connection."""
        self.read_only_since: float | None = None
        """The monotonic time at which the server first rejected a write on this connection."""

    @property
    def owns_session(self) -> bool:
        """False behind a pooler such as PgBouncer, where nothing may be prepared or set."""
        return self.prepare_threshold is not None

    async def run(
        self,
        text: bytes,
        values: Sequence[Any] = (),
        bytea_loader: type[Loader] | None = None,
        make_row: Callable[[Sequence[Any]], Any] = tuple,
    ) -> list[Any]:
        """Execute `text`, and build each row with `make_row`. `text` must cast every parameter to its type."""
        statement = self._statements.get(text) or await self._prepare(text, bytea_loader)
        transformer = statement.transformer
        formats = [PyFormat.BINARY if isinstance(value, bytes | bytearray) else PyFormat.TEXT for value in values]
        parameters = transformer.dump_sequence(values, formats)
        if sum(map(len, filter(None, parameters))) > _MAX_RETAINED_BUFFER_BYTES:
            self.has_large_buffer = True
        if statement.name:
            self.pgconn.send_query_prepared(statement.name, parameters, transformer.formats, pq.Format.BINARY)
        else:
            self.pgconn.send_query_params(text, parameters, None, transformer.formats, pq.Format.BINARY)
        result = await self._read_result()
        return statement.load_rows(result, make_row) if result.ntuples else []

    async def _prepare(self, text: bytes, bytea_loader: type[Loader] | None) -> _PreparedStatement:
        name = b"recibo_%d" % len(self._statements) if self.owns_session else None
        if name:
            self.pgconn.send_prepare(name, text)
            await self._read_result()
        adapters = AdaptersMap(self.adapters)
        if bytea_loader:
            adapters.register_loader("bytea", bytea_loader)
        self._statements[text] = statement = _PreparedStatement(name, NewTransformer(adapters))
        return statement

    async def _read_result(self) -> pq.abc.PGresult:
        steps = generators.execute(self.pgconn)
        try:
            wait = next(steps)
            while True:
                wait = steps.send(await self._wait_for_socket(wait))
        except StopIteration as stop:
            # A failed commit arrives as a second result, after the statement's successful result.
            results: list[pq.abc.PGresult] = stop.value
        except asyncio.CancelledError:
            await self.close()  # The next statement would otherwise read this statement's response.
            raise
        for result in results:
            if result.status not in _SUCCESS_STATUSES:
                raise errors.error_from_result(result)
        return results[0]

    async def _wait_for_socket(self, wait: int) -> Ready:
        loop, socket = asyncio.get_running_loop(), self.pgconn.socket
        ready: asyncio.Future[Ready] = loop.create_future()

        def set_ready(state: Ready) -> None:
            if not ready.done():
                ready.set_result(state)

        loop.add_reader(socket, set_ready, Ready.R)
        if wait & Wait.W:
            loop.add_writer(socket, set_ready, Ready.W)
        try:
            return await ready
        finally:
            loop.remove_reader(socket)
            if wait & Wait.W:
                loop.remove_writer(socket)
