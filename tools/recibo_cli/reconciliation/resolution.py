"""Resolves the effects in doubt that a statement proves applied."""

import re
from typing import Any

from recibo.client import Client
from recibo.errors import ApiError
from recibo_cli.reconciliation.matching import Finding
from recibo_cli.reconciliation.statement import Statement

_PLACEHOLDER = re.compile(r"<([^<>]+)>")
_INTEGER = re.compile(r"-?[0-9]{1,30}")


def build_output(template: Any, statement: Statement, row_index: int) -> Any:
    """Return `template`, with the row's cell in place of each `<COLUMN>` in its strings."""
    if isinstance(template, dict):
        return {name: build_output(value, statement, row_index) for name, value in template.items()}
    if isinstance(template, list):
        return [build_output(value, statement, row_index) for value in template]
    if isinstance(template, str):
        row = statement.rows[row_index]
        return _PLACEHOLDER.sub(lambda match: row[statement.get_column_index(match[1])].strip(), template)
    return template


def resolve_as_applied(client: Client, finding: Finding, statement: Statement, output_template: Any) -> str | None:
    """Resolve the call of an `applied` finding. Return None, or the reason for which the API rejected that."""
    assert finding.outcome == "applied" and finding.entry and finding.row
    call_id, attempt_count = finding.entry.call_id, finding.entry.attempt_count
    output = build_output(output_template, statement, finding.row.row_index)
    while True:
        try:
            client.resolve(call_id, "applied", output=output, attempts=attempt_count)
        except ApiError as error:
            if error.code != "invalid_effect_output":
                return str(error)
            # Cells are text, and only the rejection has the schema with which this call was opened.
            if (converted_output := _convert_integers(output, error.schema)) == output:
                return f"{error} Pass the output with --output."
            output = converted_output
        else:
            return None


def _convert_integers(value: Any, schema: Any) -> Any:
    if not isinstance(schema, dict):
        return value
    if isinstance(value, dict):
        return {name: _convert_integers(item, schema.get("properties", {}).get(name)) for name, item in value.items()}
    is_integer = any(variant.get("type") == "integer" for variant in (schema, *schema.get("anyOf", ())))
    return int(value) if is_integer and isinstance(value, str) and _INTEGER.fullmatch(value) else value
