"""`recibo reconcile`."""

from datetime import datetime
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Literal

import typer

from recibo_cli.commands.api.search import FormatOption, TenantOption, check_one_format
from recibo_cli.parsing import filters
from recibo_cli.parsing.arguments import parse_pairs, read_value
from recibo_cli.parsing.times import parse_timestamp_or_age
from recibo_cli.rendering.output import ATTENTION_EXIT_CODE, JsonFlag
lazy from recibo_cli.api_client.queries import open_client
lazy from recibo_cli.api_client.search import iterate_lines, pause_garbage_collection, raise_if_unknown_capability
lazy from recibo_cli.reconciliation.calls import IDEMPOTENCY_KEY
lazy from recibo_cli.reconciliation.reconciler import MatchRules, reconcile
lazy from recibo_cli.reconciliation.report import Report
lazy from recibo_cli.reconciliation.resolution import resolve_as_applied
lazy from recibo_cli.reconciliation.statement import read_statement
lazy from recibo_contracts.calls.models import Principal
lazy from recibo_contracts.http.summaries import Caller


def _parse_factor(text: str) -> Decimal:
    try:
        factor = Decimal(text)
    except InvalidOperation:
        factor = Decimal(0)
    if not factor.is_finite() or not factor or abs(factor.adjusted()) > 30:
        raise typer.BadParameter(f"{text!r} is not a factor such as -1 or 100.")
    return factor


def _can_read_all_calls(caller: Caller) -> bool:
    principal = Principal(name=caller.name, roles=caller.roles)
    return caller.tenant is None and principal.has_any_role(("viewer", "auditor", "operator"))


def reconcile_statement(
    effect: Annotated[str, typer.Argument(metavar="EFFECT", help="The effect's name.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The target's statement: CSV, TSV or a workbook.")],
    key: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column with the idempotency key. Default: idempotency_key."),
    ] = None,
    match: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=COLUMN", help="Match by a field of the input, or by output.FIELD. Repeatable."),
    ] = None,
    amount: Annotated[
        str | None, typer.Option(metavar="FIELD=COLUMN", help="The amounts to compare. Default: amount=amount.")
    ] = None,
    has_no_amount: Annotated[
        bool, typer.Option("--no-amount", help="The effect has no amount, so a row is proof without one.")
    ] = False,
    amount_factor: Annotated[
        Decimal | None,
        typer.Option(metavar="N", help="Multiply the statement's amounts, as by -1 or 100.", parser=_parse_factor),
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Only the rows with this value. Repeatable.")
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(metavar="TIME", help="The start of the statement's period.", parser=parse_timestamp_or_age),
    ] = None,
    until: Annotated[
        datetime | None,
        typer.Option(metavar="TIME", help="The end of the statement's period.", parser=parse_timestamp_or_age),
    ] = None,
    label: filters.LabelsOption = None,
    tenant: TenantOption = None,
    decimal_separator: Annotated[Literal[".", ","] | None, typer.Option(help="For ambiguous numbers.")] = None,
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, typer.Option(help="For ambiguous dates.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="The encoding of a text file.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="Settle the effects in doubt that the statement proves applied.")
    ] = False,
    output: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="With --resolve: each effect's output, in which <COLUMN> is a cell."),
    ] = None,
    export_format: FormatOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Match a target's statement against an effect's calls.

    Exits with 3 if they differ, or if an effect is still in doubt.
    """
    check_one_format(export_format, as_json)
    filters.check_time_range(since, until)
    if output is not None and not resolve:
        raise typer.BadParameter("--output applies only with --resolve.")
    if has_no_amount and amount is not None:
        raise typer.BadParameter("--no-amount and --amount are mutually exclusive.")
    key_columns, required_cells = parse_pairs(match, "--match"), parse_pairs(where, "--where", allow_empty=True)
    if key is not None or not key_columns:
        key_columns[IDEMPOTENCY_KEY] = key or IDEMPOTENCY_KEY
    amount_columns = parse_pairs(None if amount is None else [amount], "--amount")
    output_template, labels = read_value(output, None), parse_pairs(label)
    with pause_garbage_collection(), open_client() as client:
        includes_all_calls = not (labels or tenant) and _can_read_all_calls(client.get_caller())
        if resolve and not includes_all_calls and IDEMPOTENCY_KEY not in key_columns:
            raise typer.BadParameter(
                "with --label, --tenant, or a token that is limited to a tenant or to flows, a row could belong to "
                "an excluded call with the same fields. To use --resolve, pass --key, or include every call."
            )
        rules = MatchRules(
            key_columns=key_columns,
            amount=next(iter(amount_columns.items()), None),
            amount_factor=amount_factor or Decimal(1),
            has_no_amount=has_no_amount,
            includes_all_calls=includes_all_calls,
            decimal_separator=decimal_separator,
            date_order=date_order,
            since=since,
            until=until,
        )
        columns = [*key_columns.values(), *amount_columns.values(), *required_cells]
        statement = read_statement(file, columns, encoding=encoding, sheet=sheet)
        for column, value in required_cells.items():
            had_rows = bool(statement.rows)
            statement.retain_rows(column, value)
            if had_rows and not statement.rows:
                typer.echo(f"--where excluded every row: none has {value!r} in the column {column!r}.", err=True)
        chunks = client.export_calls("jsonl", name=effect, labels=labels, tenant=tenant)
        reconciliation = reconcile(statement, iterate_lines(chunks), rules)
        if not any(finding.entry for finding in reconciliation.findings):
            raise_if_unknown_capability(client, effect)
        resolutions = {
            finding.entry.call_id: resolve_as_applied(client, finding, statement, output_template)
            for finding in reconciliation.findings
            if resolve and finding.outcome == "applied" and finding.entry
        }
        report = Report(statement, key_columns.values(), reconciliation, resolutions)
        if export_format:
            report.print_export(export_format)
        elif as_json:
            report.print_json()
        else:
            report.print_text()
        raise typer.Exit(ATTENTION_EXIT_CODE if report.has_discrepancies else 0)
