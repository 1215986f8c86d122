"""Prints the result of a reconciliation as text, JSON, JSON Lines or CSV."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, get_args

import typer
from pydantic_core import to_jsonable_python

from recibo_cli.reconciliation.matching import Finding, Outcome
from recibo_cli.reconciliation.reconciler import Reconciliation
from recibo_cli.reconciliation.statement import Statement
from recibo_cli.rendering.exports import print_records
from recibo_cli.rendering.output import print_json
from recibo_cli.rendering.text import escape_text, format_count
from recibo_contracts.http.search import ExportFormat

MAX_DISPLAYED_FINDINGS = 20
_COLUMNS = ("outcome", "call_id", "state", "line", "key", "ledger_amount", "statement_amount", "resolved", "problem")
_HEADINGS: dict[Outcome, str] = {
    "matched": "Matched",
    "different_amount": "Different amount",
    "twice": "Twice at the target",
    "only_at_target": "Only at the target",
    "only_in_ledger": "Only in the ledger",
    "applied": "In doubt, and applied according to the statement",
    "in_doubt": "Still in doubt",
    "in_progress": "In progress",
}


@dataclass(frozen=True)
class Report:
    statement: Statement
    key_columns: Collection[str]
    reconciliation: Reconciliation
    resolutions: Mapping[str, str | None]
    """For each call that `--resolve` tried, None or the reason of the rejection."""

    @property
    def has_discrepancies(self) -> bool:
        return bool(self.reconciliation.unreadable_call_ids) or any(
            finding.outcome not in ("matched", "in_progress") and not self._is_resolved(finding)
            for finding in self.reconciliation.findings
        )

    def print_export(self, export_format: ExportFormat) -> None:
        print_records(_COLUMNS, self._iterate_records(self.reconciliation.findings), export_format)
        self._print_notes()

    def print_json(self) -> None:
        counts = self._count_outcomes()
        unmatched = [finding for finding in self.reconciliation.findings if finding.outcome != "matched"]
        print_json(
            {
                "counts": {outcome: counts[outcome] for outcome in get_args(Outcome)},
                "amount_column": self.reconciliation.amount_column,
                "skipped_lines": self.statement.skipped_lines,
                "unreadable_calls": self.reconciliation.unreadable_call_ids,
                "findings": to_jsonable_python(list(self._iterate_records(unmatched))),
            }
        )

    def print_text(self) -> None:
        counts = self._count_outcomes()
        for outcome, heading in _HEADINGS.items():
            if counts[outcome] or outcome == "matched":
                typer.echo(f"{heading}: {counts[outcome]:,}")
            if counts[outcome] and outcome != "matched":
                findings = (finding for finding in self.reconciliation.findings if finding.outcome == outcome)
                for record in self._iterate_records(list(itertools.islice(findings, MAX_DISPLAYED_FINDINGS))):
                    typer.echo(f"  {escape_text(_format_record(record))}")
                if (omitted_count := counts[outcome] - MAX_DISPLAYED_FINDINGS) > 0:
                    typer.echo(f"  … and {omitted_count:,} more. --format csv lists all of them.")
        if counts["applied"] and not self.resolutions:
            typer.echo("To settle the effects that the statement proves applied, add --resolve.", err=True)
        self._print_notes()

    def _print_notes(self) -> None:
        notes = [
            f"The receipt of call {call_id} can't be parsed, so the call was not matched."
            for call_id in self.reconciliation.unreadable_call_ids
        ]
        if self.reconciliation.amount_column is None:
            notes.append("Amounts were not compared. To compare them, pass --amount FIELD=COLUMN.")
            if any(finding.outcome == "in_doubt" and finding.row for finding in self.reconciliation.findings):
                notes.append("A row is proof only if amounts are compared. If the effect has none, pass --no-amount.")
        if lines := self.statement.skipped_lines:
            notes.append(
                f"Skipped {format_count(len(lines), 'line')} of totals, notes or headers: "
                f"{', '.join(map(str, lines[:MAX_DISPLAYED_FINDINGS]))}{', …' * (len(lines) > MAX_DISPLAYED_FINDINGS)}"
            )
        if any(map(_has_opposite_amounts, self.reconciliation.findings)):
            notes.append("If the statement lists payments as negative amounts, pass --amount-factor -1.")
        for note in notes:
            typer.echo(note, err=True)

    def _count_outcomes(self) -> Counter[Outcome]:
        return Counter(finding.outcome for finding in self.reconciliation.findings)

    def _is_resolved(self, finding: Finding) -> bool:
        return finding.entry is not None and self.resolutions.get(finding.entry.call_id, "") is None

    def _iterate_records(self, findings: list[Finding]) -> Iterator[dict[str, Any]]:
        key_indexes = list(map(self.statement.get_column_index, self.key_columns))
        for finding in findings:
            entry, row = finding.entry, finding.row
            yield {
                "outcome": finding.outcome,
                "call_id": entry and entry.call_id,
                "state": entry and entry.state,
                "line": row and self.statement.line_numbers[row.row_index],
                "key": row and ", ".join(self.statement.rows[row.row_index][index].strip() for index in key_indexes),
                "ledger_amount": entry and entry.amount,
                "statement_amount": row and row.amount,
                "resolved": self._is_resolved(finding),
                "problem": entry and self.resolutions.get(entry.call_id),
            }


def _has_opposite_amounts(finding: Finding) -> bool:
    entry, row = finding.entry, finding.row
    if finding.outcome != "different_amount" or entry is None or row is None or row.amount is None:
        return False
    return entry.amount == row.amount.copy_negate()


def _format_record(record: dict[str, Any]) -> str:
    def format_amount(amount: Decimal | None) -> str:
        return "" if amount is None else f", amount {amount:f}"

    parts = []
    if record["line"]:
        parts.append(f"line {record['line']} ({record['key'] or 'no key'}{format_amount(record['statement_amount'])})")
    if record["call_id"]:
        parts.append(f"call {record['call_id']} ({record['state']}{format_amount(record['ledger_amount'])})")
    status = ": resolved" if record["resolved"] else f": not resolved. {record['problem']}" if record["problem"] else ""
    return ", ".join(parts) + status
