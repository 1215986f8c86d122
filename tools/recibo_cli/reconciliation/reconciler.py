"""Converts a statement's cells and the ledger's values to comparable keys and amounts, and matches them."""

import functools
import itertools
import re
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from recibo_cli.reconciliation.calls import IDEMPOTENCY_KEY, ExportedCall, build_field_getter, decode_call
from recibo_cli.reconciliation.dates import DateOrder, parse_dates
from recibo_cli.reconciliation.matching import Finding, LedgerEntry, StatementRow, match_rows
from recibo_cli.reconciliation.numbers import DecimalSeparator, multiply_exactly, parse_numbers
from recibo_cli.reconciliation.statement import Statement, normalize_text
from recibo_contracts.errors import InvalidPayload

DEFAULT_AMOUNT_FIELD = "amount"
_DECIMAL_TEXT = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+")
_NUMBER_TEXT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(E[-+][0-9]+)?")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(T.*)?")


@dataclass(frozen=True, kw_only=True)
class MatchRules:
    key_columns: Mapping[str, str]
    """The statement's column for each field. A field is `IDEMPOTENCY_KEY`, or a dotted path in the input or output."""
    amount: tuple[str, str] | None = None
    """The field and the column. The default is `DEFAULT_AMOUNT_FIELD`, if both sides have it."""
    amount_factor: Decimal = Decimal(1)
    has_no_amount: bool = False
    """Whether the caller declares that the effect has no amount, so that a row is proof without one."""
    includes_all_calls: bool = True
    """False if a filter or the caller's scope may exclude a call that has the same fields as an included one."""
    decimal_separator: DecimalSeparator | None = None
    date_order: DateOrder | None = None
    since: datetime | None = None
    until: datetime | None = None


@dataclass(frozen=True)
class Reconciliation:
    findings: list[Finding]
    amount_column: str | None
    """None if amounts were not compared."""
    unreadable_call_ids: list[str]
    """The calls whose receipt can't be parsed, and that were therefore not matched."""


def reconcile(statement: Statement, call_lines: Iterable[bytes], rules: MatchRules) -> Reconciliation:
    """Match `statement` against `call_lines`, which are the `CallSummary` JSON of all of the effect's calls.

    Raises:
        InvalidPayload: A field doesn't exist, or a column is invalid or ambiguous.
    """
    amount_field, amount_column = rules.amount or (DEFAULT_AMOUNT_FIELD, DEFAULT_AMOUNT_FIELD)
    has_amount_column = bool(rules.amount) or statement.has_column(amount_column)
    get_amount = build_field_getter(amount_field)
    field_values: dict[str, list[Any]] = {field: [] for field in rules.key_columns}
    collectors = [(values.append, build_field_getter(field)) for field, values in field_values.items()]
    entries, unreadable_call_ids = [], []
    amountless_call_ids = set()
    for call in map(decode_call, call_lines):
        if call.kind is None:
            unreadable_call_ids.append(call.id)
        elif call.was_sent:
            amount = _convert_to_decimal(get_amount(call)) if has_amount_column else None
            state = sys.intern(call.state)
            entries.append(LedgerEntry(call.id, state, call.attempts, amount, _is_in_period(call, rules)))
            if rules.has_no_amount and state == "in_doubt" and get_amount(call) is None:
                amountless_call_ids.add(call.id)
            for append_value, get_value in collectors:
                append_value(get_value(call))

    has_amounts = any(entry.amount is not None for entry in entries)
    if rules.amount and entries and not has_amounts:
        raise InvalidPayload(f"No call of the effect has a number in the field {amount_field!r}. Check --amount.")
    compares_amounts = has_amount_column and (has_amounts or not entries)
    amounts = _parse_amounts(statement, amount_column, rules) if compares_amounts else [None] * len(statement.rows)
    ledger_columns, statement_columns = zip(
        *(_convert_key_column(field, values, statement, rules) for field, values in field_values.items()), strict=True
    )
    row_keys = _combine_keys(statement_columns)
    is_payment = _select_payment_rows(statement, row_keys, amounts)
    findings = match_rows(
        zip(_combine_keys(ledger_columns), entries, strict=True),
        itertools.compress(zip(row_keys, itertools.starmap(StatementRow, enumerate(amounts)), strict=True), is_payment),
        is_key_unique=IDEMPOTENCY_KEY in rules.key_columns,
    )
    verified_findings = [_verify_proof(finding, rules, amountless_call_ids) for finding in findings]
    return Reconciliation(verified_findings, amount_column if compares_amounts else None, unreadable_call_ids)


def _verify_proof(finding: Finding, rules: MatchRules, amountless_call_ids: set[str]) -> Finding:
    """Change `applied` to `in_doubt` if the row may have another amount, or may belong to an excluded call."""
    if finding.outcome != "applied" or finding.entry is None:
        return finding
    is_amount_verified = finding.entry.amount is not None or finding.entry.call_id in amountless_call_ids
    is_call_identified = rules.includes_all_calls or IDEMPOTENCY_KEY in rules.key_columns
    is_proof = is_amount_verified and is_call_identified
    return finding if is_proof else msgspec.structs.replace(finding, outcome="in_doubt")


def _select_payment_rows(
    statement: Statement, row_keys: Sequence[Hashable], amounts: Sequence[Decimal | None]
) -> list[bool]:
    """Return whether each row is a payment, and add the balances and an unlabelled total to the skipped lines.

    A row with a key is a payment, even if its description is a balance label.
    """
    is_payment = [key is not None or not statement.has_balance_label(index) for index, key in enumerate(row_keys)]
    if not all(is_payment):
        balance_lines = itertools.compress(statement.line_numbers, (not value for value in is_payment))
        statement.skipped_lines = sorted([*statement.skipped_lines, *balance_lines])
    if is_payment.count(True) >= 3:
        last_index = next(index for index in reversed(range(len(is_payment))) if is_payment[index])
        earlier_amounts = itertools.compress(amounts[:last_index], is_payment)
        if row_keys[last_index] is None and amounts[last_index] == sum(filter(None, earlier_amounts)):
            is_payment[last_index] = False
            statement.skipped_lines.append(statement.line_numbers[last_index])
    return is_payment


def _is_in_period(call: ExportedCall, rules: MatchRules) -> bool:
    if not (rules.since or rules.until):
        return True
    sent_at = datetime.fromisoformat(call.sent_at or call.opened_at)
    return not ((rules.since and sent_at < rules.since) or (rules.until and sent_at >= rules.until))


def _convert_to_decimal(value: Any) -> Decimal | None:
    if type(value) is str:
        return _parse_decimal(value)
    return Decimal(value) if type(value) in (int, Decimal) else None


@functools.lru_cache(maxsize=2**14)
def _parse_decimal(text: str) -> Decimal | None:
    return Decimal(text) if _NUMBER_TEXT.fullmatch(text) else None


def _parse_amounts(statement: Statement, column: str, rules: MatchRules) -> Sequence[Decimal | None]:
    cells = statement.list_cells(column)
    amounts = parse_numbers(cells, statement.line_numbers, column, rules.decimal_separator)
    for amount, cell, line_number in zip(amounts, cells, statement.line_numbers, strict=True):
        if amount is None and cell.strip():
            raise InvalidPayload(f"The column {column!r} has {cell!r} in line {line_number}, which is not an amount.")
    if rules.amount_factor != 1:
        for index, amount in enumerate(amounts):
            amounts[index] = amount and multiply_exactly(amount, rules.amount_factor)
    return amounts


def _convert_key_column(
    field: str, values: list[Any], statement: Statement, rules: MatchRules
) -> tuple[Sequence[Hashable], Sequence[Hashable]]:
    """Return the ledger's `values` and the statement's cells as dates, numbers or text, whichever `values` are."""
    column = rules.key_columns[field]
    cells = statement.list_cells(column)
    present_values = [value for value in values if value is not None]
    if values and not present_values:
        raise InvalidPayload(f"No call of the effect has the field {field!r}. `recibo calls --json` prints the fields.")
    if present_values and all(type(value) is str and _ISO_DATE.fullmatch(value) for value in present_values):
        dates = parse_dates(cells, statement.line_numbers, column, rules.date_order)
        return [value and value[:10] for value in values], [day and day.isoformat() for day in dates]
    # Strings of digits alone are identifiers, such as account numbers.
    if all(_convert_to_decimal(value) is not None for value in present_values) and any(
        type(value) is not str or _DECIMAL_TEXT.fullmatch(value) for value in present_values
    ):
        numbers = parse_numbers(cells, statement.line_numbers, column, rules.decimal_separator)
        return list(map(_convert_to_decimal, values)), numbers
    texts = [None if value is None else normalize_text(str(value)) or None for value in values]
    return texts, [normalize_text(cell) or None for cell in cells]


def _combine_keys(columns: Sequence[Sequence[Hashable]]) -> Sequence[Hashable]:
    """Return the key of each row, or None if it has no value in any column."""
    if len(columns) == 1:
        return columns[0]
    return [None if key.count(None) == len(key) else key for key in zip(*columns, strict=True)]
