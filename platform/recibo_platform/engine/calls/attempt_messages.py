"""Builds grants and checks reports, for the ledger's claims and for an orchestrator's direct dispatch alike."""

from opentelemetry.trace import SpanKind
from pydantic_core import from_json

from recibo_contracts import messages
from recibo_contracts.calls.models import Attempt, Call, Receipt
from recibo_contracts.errors import InvalidPayload, describe_error, sanitize_text
from recibo_contracts.ids import get_execution_id
from recibo_contracts.serialization.codec import check_size, may_nest_too_deep, reject_lossy_value
from recibo_platform.json_schema.validator import SchemaValidator
from recibo_platform.observability import tracing


def build_grant(call: Call, attempt: Attempt, inline_input: bytes | None, input_size: int) -> messages.Grant:
    """Return the grant of `attempt`. If `inline_input` is None, the worker downloads the input in chunks."""
    receipt = call.receipt
    return messages.Grant(
        call=receipt.id,
        token=attempt.token,
        conversation_id=receipt.conversation_id,
        attempt=receipt.attempt_count,
        lookup=attempt.lookup,
        idempotency_key=receipt.idempotency_key,
        deadline=attempt.deadline,
        seconds_left=attempt.deadline - call.now,
        input=None if inline_input is None else inline_input.decode(),
        input_size=input_size,
        remote_task=receipt.remote_task,
        is_last_attempt=receipt.remaining_attempt_count <= 0,
        deferral_count=sum(
            earlier.outcome == "deferred" and earlier.category != "suspended" for earlier in receipt.attempts
        ),
        has_nested_calls=bool(receipt.has_nested_calls),
    )


def find_output_error(validator: SchemaValidator, capability: str, output: bytes) -> str | None:
    """Return why a worker's `output` must not be recorded, or None if it is valid."""
    description = f"The output of '{capability}'"
    try:
        check_size(len(output), description)
        value = from_json(output, allow_inf_nan=False)
        if may_nest_too_deep(output):
            reject_lossy_value(value, description)
        validator.validate_output(value, description)
    except InvalidPayload as error:
        return describe_error(error)
    except ValueError as error:
        return sanitize_text(f"{description} is not JSON: {error}")
    return None


def export_report_span(receipt: Receipt, report: messages.AttemptReport, received_at: float, saved_at: float) -> None:
    """Export the span of saving `report`, as a child of the worker's span. The times are Unix seconds."""
    if not (report.traceparent and tracing.is_exported(tracing.TraceContext(receipt.traceparent))):
        return
    headers = {"traceparent": report.traceparent, "tracestate": receipt.tracestate or ""}
    if parent := tracing.TraceContext.from_headers(headers):
        attributes = {
            "conversation_id": receipt.conversation_id,
            "execution_id": get_execution_id(receipt.id),
            "delegation_id": receipt.id,
            "agent_id": receipt.name,
            "state": receipt.state,
        }
        time_range = received_at, max(received_at, saved_at)
        tracing.export_span(
            f"record {receipt.name}", SpanKind.SERVER, parent.with_span_id(), parent, time_range, attributes
        )
