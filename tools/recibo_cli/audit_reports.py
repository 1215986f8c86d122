"""Runs the verifications of `recibo audit verify`, and prints each result as soon as it is known."""

import json
from collections.abc import Iterable

import typer
from pydantic import ValidationError

from recibo_cli.rendering.text import escape_text, format_timestamp
from recibo_contracts.http import AuditLog, Evidence
lazy from recibo_platform.audit.documents import Entry
lazy from recibo_platform.audit.evidence_checks import check_evidence
lazy from recibo_platform.audit.findings import Finding, describe_entry
lazy from recibo_platform.audit.verification import DatabaseVerifier
lazy from recibo_platform.config.settings import Settings

_MAX_PRINTED_CHARACTERS = 2000


def describe_log_state(state: AuditLog) -> str:
    if not state.enabled:
        return "The audit log is off. Set RECIBO_AUDIT_KEYS for the API and the ledger."
    queue = f"Not signed yet: {state.queued_count:,}, the oldest for {state.oldest_queued_seconds:.0f} s."
    if state.signed_at is None:
        return f"The tree head was not signed with a key in the API's RECIBO_AUDIT_KEYS.\n{queue}"
    signed = f"Entries: {state.size:,}, signed at {format_timestamp(state.signed_at)}."
    return f"{signed}\n{queue}\nPublic key: {state.public_key}"


async def verify_database(
    settings: Settings, public_keys: frozenset[str], head_lines: Iterable[bytes] | None, as_json: bool
) -> bool:
    verifier, failure_count = DatabaseVerifier(settings, public_keys), 0
    async for finding in verifier.verify_database(head_lines):
        _print_finding(finding, as_json)
        failure_count += finding.is_failure
    counts = {"entries": verifier.head.size if verifier.head else 0, "calls": verifier.call_count}
    return _print_summary(counts, failure_count, as_json)


def verify_evidence(lines: Iterable[bytes], public_keys: frozenset[str], as_json: bool) -> bool:
    entry_count = failure_count = 0
    for line_number, line in enumerate(lines, 1):
        if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        entry_count += 1
        try:
            evidence = Evidence.model_validate_json(line)
            finding = check_evidence(evidence, public_keys)
        except ValidationError:
            finding = Finding("damaged", f"line {line_number}", "It is not a line of `recibo audit export`.")
        if finding:
            failure_count += 1
            _print_finding(finding, as_json)
        elif not as_json:
            _print_evidence(evidence)
    if not entry_count:
        failure_count += 1
        _print_finding(Finding("damaged", "file", "It contains no evidence."), as_json)
    return _print_summary({"entries": entry_count}, failure_count, as_json)


def _print_evidence(evidence: Evidence) -> None:
    entry = Entry.model_validate_json(evidence.entry)
    status = "unsigned" if entry.type == "action" and not entry.public_key else "verified"
    typer.echo(escape_text(f"{status} {entry.subject}: {describe_entry(entry)}"))
    absent_text = "(replaced or deleted later)" if evidence.salt else "(salt deleted)"
    parts = {"detail": json.dumps(entry.detail)} if entry.detail else {}
    for name, text in (parts | {name: evidence.payloads.get(name, absent_text) for name in entry.digests}).items():
        suffix = "…" if len(text) > _MAX_PRINTED_CHARACTERS else ""
        typer.echo(escape_text(f"  {name}: {text[:_MAX_PRINTED_CHARACTERS]}{suffix}"))


def _print_finding(finding: Finding, as_json: bool) -> None:
    text = escape_text(f"{finding.kind} {finding.subject}: {finding.message}")
    typer.echo(json.dumps(finding._asdict()) if as_json else text)


def _print_summary(counts: dict[str, int], failure_count: int, as_json: bool) -> bool:
    if as_json:
        typer.echo(json.dumps({"valid": not failure_count, "problems": failure_count, **counts}))
    else:
        checked = " ".join(f"{name.capitalize()} checked: {count:,}." for name, count in counts.items())
        typer.echo(f"{checked} Problems: {failure_count:,}.")
    return not failure_count
