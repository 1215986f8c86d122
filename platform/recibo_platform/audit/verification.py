"""Verifies the log and the ledger's rows in one read-only snapshot, in constant memory."""

from collections.abc import AsyncIterator, Collection, Iterable

import psycopg

from recibo_contracts.errors import SetupError, Unavailable
from recibo_platform.audit.documents import TreeHead, parse_trusted_head
from recibo_platform.audit.findings import Finding
from recibo_platform.audit.row_checks import RowChecker
from recibo_platform.audit.tree_checks import check_earlier_heads, check_tree
from recibo_platform.config.settings import Settings
from recibo_platform.database import queries
from recibo_platform.database.connection import Transaction, describe_database_error, open_connection
from recibo_platform.database.key_rotation import load_keys
from recibo_platform.database.migrate import MIGRATIONS, fetch_applied_versions
from recibo_platform.database.payload_reader import PayloadLoader
from recibo_platform.database.query import Session


class DatabaseVerifier:
    def __init__(self, settings: Settings, public_keys: Collection[str]) -> None:
        self.head: TreeHead | None = None
        self.call_count = 0
        self._settings = settings
        self._public_keys = public_keys

    async def verify_database(self, head_lines: Iterable[bytes] | None = None) -> AsyncIterator[Finding]:
        """Yield every finding. `head_lines` has earlier tree heads, which must all precede this call."""
        try:
            async with await open_connection(self._settings) as connection:
                if await fetch_applied_versions(connection) != MIGRATIONS.keys():
                    raise SetupError("The database is not at this release's version. Run: recibo migrate")
                await load_keys(self._settings, connection)
                connection.adapters.register_loader("bytea", PayloadLoader)
                await connection.execute("begin isolation level repeatable read read only")
                # Without statistics, as after a restore, a bitmap scan would read all later entries for each page.
                await connection.execute(
                    "set local jit = off; set local enable_seqscan = off; set local enable_bitmapscan = off"
                )
                async for finding in self._verify_snapshot(Transaction(connection), head_lines):
                    yield finding
        except psycopg.Error as error:
            raise Unavailable(f"The verification is incomplete: {describe_database_error(error)}") from None

    async def _verify_snapshot(self, session: Session, head_lines: Iterable[bytes] | None) -> AsyncIterator[Finding]:
        (stored,) = await queries.audit.get_audit_head(session)
        if stored.head is None:
            yield Finding("removed", "log", "There is no tree head. It was deleted, or no ledger has had a key.")
            return
        head = self.head = parse_trusted_head(stored.head, self._public_keys)
        if head is None:
            keys = ", ".join(sorted(self._public_keys))
            yield Finding("altered", "log", f"The tree head was changed, or was signed with a key other than {keys}.")
            return
        async for finding in check_tree(session, head):
            yield finding
        row_checker = RowChecker(session, head)
        async for finding in row_checker.check_rows():
            yield finding
        self.call_count = row_checker.call_count
        if head_lines is not None:
            async for finding in check_earlier_heads(session, head, head_lines, row_checker.restores):
                yield finding
