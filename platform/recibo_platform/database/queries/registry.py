"""The schemas, graphs and capabilities that processes register, and dead letters."""

# mypy: disable-error-code="empty-body"

from datetime import datetime
from typing import NamedTuple

from recibo_platform.database.query import query


@query
def save_schema(*, digest: str, schema: str) -> None:
    """Store a JSON schema under its digest."""


class SchemaRow(NamedTuple):
    schema: str


@query
def get_schema(*, digest: str | None) -> list[SchemaRow]:
    """Return the JSON schema that has the digest `digest`."""


@query
def register_graph(
    *,
    fingerprint: str,
    flow: str,
    version: str,
    signature: str,
    topology: str,
    input_schema: str,
    has_custom_validators: bool,
    is_current: bool,
) -> None:
    """Store the description of a graph."""


class FlowRow(NamedTuple):
    name: str
    input_schema: str
    has_custom_validators: bool


@query
def list_flows() -> list[FlowRow]:
    """Return the input schema digest of each flow's current graph."""


@query
def register_capability(*, name: str, worker_policy: str, input_schema: str, output_schema: str) -> None:
    """Store the policy and the schema digests that a worker reported."""


class CapabilityRow(NamedTuple):
    worker_policy: str
    input_schema: str
    output_schema: str


@query
def get_capability(*, name: str) -> list[CapabilityRow]:
    """Return the policy and the schema digests of a capability."""


@query
def insert_dead_letter(*, subject: str, reason: str, sample: str, retained_count: int) -> None:
    """Store a dead letter, and delete all but the latest `retained_count`."""


class DeadLetterRow(NamedTuple):
    id: int
    at: datetime
    subject: str
    reason: str
    sample: str


@query
def list_dead_letters(*, before_id: int, limit: int) -> list[DeadLetterRow]:
    """Return the dead letters before `before_id`, newest first."""


@query
def clear_dead_letter_samples() -> None:
    """Clear every sample, because a dead letter does not identify whose data it contains."""
