"""Retains the reports that the ledger can't record yet, because their call is locked or quarantined."""

import asyncio
from collections.abc import Callable

from recibo_contracts import messages

type Report = messages.AttemptReport | messages.ProgressReport

RESEND_INTERVAL_SECONDS = 1.0


class DeferredReports:
    """Passes all retained reports to `resend_reports` once in each interval, in order within each call."""

    def __init__(self, resend_reports: Callable[[list[Report]], None]) -> None:
        self._resend_reports = resend_reports
        self._reports_by_call: dict[str, list[Report]] = {}
        self._quarantined_call_ids: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._reports_by_call)

    @property
    def has_locked_calls(self) -> bool:
        """Whether a retained report waits only for a row lock, and not for the repair of a quarantined call."""
        return not self._reports_by_call.keys() <= self._quarantined_call_ids

    def has_call(self, call_id: str) -> bool:
        return call_id in self._reports_by_call

    def add_report(self, report: Report, is_quarantined: bool = False) -> None:
        if is_quarantined:
            self._quarantined_call_ids.add(report.call)
        if not self._reports_by_call:
            asyncio.get_running_loop().call_later(RESEND_INTERVAL_SECONDS, self._flush_reports)
        reports = self._reports_by_call.setdefault(report.call, [])
        if report not in reports[-1:]:  # Each heartbeat repeats a report that an attempt did not start.
            reports.append(report)

    def _flush_reports(self) -> None:
        reports_by_call, self._reports_by_call = self._reports_by_call, {}
        self._quarantined_call_ids.clear()
        self._resend_reports([report for reports in reports_by_call.values() for report in reports])
