"""Stores per-minute statistics for each capability.

The statistics are derived from the Prometheus metrics, so they add no work to a call.
"""

from collections import defaultdict

from prometheus_client import REGISTRY

from recibo_contracts.config.workspace import Workspace
from recibo_contracts.http.summaries import MAX_HISTORY_MINUTES
from recibo_platform.database import queries
from recibo_platform.database.batch_parameters import encode_rows
from recibo_platform.database.connection import Database
from recibo_platform.runtime.periodic_task import PeriodicTask

type MetricTotals = dict[tuple[str, str], float]
"""Cumulative values by capability name and measure."""

_MEASURES = {
    "recibo_call_seconds_count": "{state}",
    "recibo_call_seconds_sum": "seconds",
    "recibo_call_seconds_bucket": "within {le}",
    "recibo_attempt_failures_total": "failed_attempts",
}


class MetricsRollup:
    def __init__(self, database: Database, workspace: Workspace) -> None:
        self._database = database
        self._capability_names = list(workspace.workers)
        self._saved_totals: MetricTotals = {}
        self.loops = [
            PeriodicTask("metrics rollup", self._save_samples, 5),
            PeriodicTask(
                "metrics retention",
                lambda: queries.overviews.delete_old_history(database, minutes=MAX_HISTORY_MINUTES),
                3600,
            ),
        ]

    async def _save_samples(self) -> None:
        loads = await queries.health.list_capability_loads(self._database, names=self._capability_names)
        # The totals count as saved before the commit. If its outcome is unknown, a gap in the history is less
        # misleading than a spike from counting twice.
        previous_totals, self._saved_totals = self._saved_totals, _collect_totals()
        values = {key: total - previous_totals.get(key, 0) for key, total in self._saved_totals.items()}
        values |= {(load.name, "queued"): load.queued for load in loads}
        values |= {(load.name, "workers"): load.workers for load in loads}
        values = {key: value for key, value in values.items() if value}
        # This zero is stored, so that an outage of the workers differs from a period with no samples.
        values |= {(load.name, "min_workers"): load.workers for load in loads}
        if samples := [{"name": key[0], "measure": key[1], "value": value} for key, value in values.items()]:
            await queries.overviews.add_history_samples(self._database, samples=encode_rows(samples))


def _collect_totals() -> MetricTotals:
    totals: MetricTotals = defaultdict(float)
    for metric in REGISTRY.restricted_registry(_MEASURES).collect():
        for sample in metric.samples:
            totals[sample.labels["capability"], _MEASURES[sample.name].format_map(sample.labels)] += sample.value
    return totals
