"""Releases the executions of orchestrators whose lease has expired, and detects a database restore."""

import time

from recibo_platform.database import queries
from recibo_platform.database.connection import Database, detect_restore
from recibo_platform.messaging.message_bus import MessageBus
from recibo_platform.observability.logging import log
from recibo_platform.runtime.periodic_task import PeriodicTask


class LeaseReaper:
    """Acts on expired orchestrator leases, except during a grace period.

    An outage of this ledger, PostgreSQL or NATS can prevent healthy processes from renewing their leases. For one
    lease duration after start-up or an outage, an expired lease is therefore not evidence that its holder has failed.
    """

    def __init__(self, database: Database, bus: MessageBus, lease_seconds: float) -> None:
        self.loop = PeriodicTask("lease reaper", self._reap_expired_leases, min(lease_seconds / 5, 1))
        self._database = database
        self._bus = bus
        self._lease_seconds = lease_seconds
        self._grace_period_started_at = self._last_health_check_at = time.monotonic()

    def restart_grace_period(self) -> None:
        self._grace_period_started_at = time.monotonic()

    def check_grace_period(self) -> bool:
        """Restart the grace period if the health check is overdue or NATS is down. Return whether it is in effect."""
        now = time.monotonic()
        if now - self._last_health_check_at > max(self._lease_seconds / 2, 1) or not self._bus.client.is_connected:
            self.restart_grace_period()
        return now - self._grace_period_started_at < self._lease_seconds

    async def _reap_expired_leases(self) -> None:
        try:
            await self._bus.ping()
            await detect_restore(self._database)
        except Exception:
            self.restart_grace_period()
            raise
        is_in_grace_period = self.check_grace_period()
        self._last_health_check_at = time.monotonic()
        if not is_in_grace_period and (rows := await queries.leases.release_expired_executions(self._database)):
            log.warning("released the executions of an orchestrator whose lease expired", executions=len(rows))
            await self._bus.publish_notification("runnable")
