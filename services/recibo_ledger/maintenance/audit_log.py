"""Appends to the audit log every second, and copies its tree head to the ledger's own log."""

import math
import time
from typing import Any

from prometheus_client import Gauge
from pydantic_core import from_json

from recibo_platform.audit.appender import UntrustedLog, append_batch
from recibo_platform.config.settings import Settings
from recibo_platform.database.connection import Database
from recibo_platform.encryption.audit_keys import NO_AUDIT_KEY, audit_keyring
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask

APPEND_INTERVAL_SECONDS = 1.0
HEAD_LOG_INTERVAL_SECONDS = 60.0

_IS_KEY_MISSING = Gauge("recibo_audit_key_missing", "Whether RECIBO_AUDIT_KEYS has neither a private key nor `none`.")


def report_missing_key(settings: Settings) -> None:
    """Warn if the ledger can't sign, unless `settings` turn the log off explicitly."""
    is_missing = not audit_keyring.signer and settings.audit_keys.get_secret_value() != NO_AUDIT_KEY
    _IS_KEY_MISSING.set(is_missing)
    if is_missing:
        log.warning(
            "the audit log has no signing key",
            reason="Set RECIBO_AUDIT_KEYS for the API and the ledger, or set it to `none` to run without the log.",
        )


class AuditLogJob:
    def __init__(self, database: Database) -> None:
        self.loop = PeriodicTask("audit log", self._append_entries, APPEND_INTERVAL_SECONDS)
        self._database = database
        self._head: dict[str, Any] | None = None
        self._logged_head: dict[str, Any] | None = None
        self._logged_at = -math.inf
        self._error_message: str | None = None

    async def _append_entries(self) -> None:
        try:
            head, has_more = await append_batch(self._database)
        except UntrustedLog as error:
            if self._error_message != str(error):
                self._error_message = str(error)
                log.error("the audit log can't be extended", reason=self._error_message)
            return
        self._error_message = None
        if has_more:
            self.loop.trigger()
        if head:
            self._record_head(from_json(head))

    def _record_head(self, head: dict[str, Any]) -> None:
        if self._head and head["size"] < self._head["size"]:
            log.error("the audit log was truncated or restored", tree_head=self._head, size=head["size"])
        self._head = head
        if (
            head["size"]
            and head != self._logged_head
            and time.monotonic() >= self._logged_at + HEAD_LOG_INTERVAL_SECONDS
        ):
            self._logged_head, self._logged_at = head, time.monotonic()
            log.info("audit tree head", tree_head=head)
