"""Builds the requests of one attempt for the ledger, and downloads their results."""

from collections.abc import Iterable
from typing import Literal, Protocol

from pydantic import ValidationError

from recibo._internal.runtime_protocol import CallRequest
from recibo._internal.specialist_calls import current_tool_call
from recibo_contracts import limits, messages
from recibo_contracts.errors import UsageError, describe_error, sanitize_text
from recibo_contracts.nested_calls import (
    NestedCall,
    NestedCallAction,
    NestedCallRequest,
    NestedCallResponse,
    NestedResult,
)

_MAX_INLINE_INPUT_BYTES = limits.MAX_INLINE_BYTES // 2
_MAX_INLINE_EVIDENCE_BYTES = limits.MAX_INLINE_BYTES // 8


class NestedCallClient(Protocol):
    async def request_nested(self, request: NestedCallRequest) -> NestedCallResponse: ...

    async def upload_nested_input(self, grant: messages.Grant, nested_call_id: str, input: bytes) -> None: ...

    async def download_nested_payload(
        self, grant: messages.Grant, nested_call_id: str, part: Literal["input", "output"], size: int
    ) -> bytes: ...


class RequestSender(Protocol):
    async def __call__(
        self, action: NestedCallAction, call_ids: Iterable[str] = (), nested_call: NestedCall | None = None
    ) -> NestedCallResponse:
        """Send a request of the attempt. Raise `CancelledError` if the attempt ends."""


def build_nested_call(request: CallRequest, index: int) -> NestedCall:
    """Describe `request`, with the tool call of the current context."""
    tool_call, evidence = current_tool_call.get(), request.evidence or b""
    assert request.kind in ("effect", "question") and request.schema is not None
    try:
        return NestedCall(
            kind="effect" if request.kind == "effect" else "question",
            name=request.name,
            identity=request.identity,
            index=index,
            policy=request.policy,
            output_schema=request.schema.text,
            input=request.input.decode() if len(request.input) <= _MAX_INLINE_INPUT_BYTES else None,
            input_size=len(request.input),
            evidence=evidence.decode() if 0 < len(evidence) <= _MAX_INLINE_EVIDENCE_BYTES else None,
            evidence_size=len(evidence),
            input_schema=request.input_codec.validation_schema.text if request.input_codec else None,
            key=request.key,
            format_1_identity=request.format_1_identity,
            undo=request.undo,
            undo_schemas=tuple(schema.text for schema in request.undo_schemas),
            repeatable=request.repeatable,
            from_model=request.from_model,
            tool_name=sanitize_text(tool_call.tool_name) if tool_call else None,
            tool_call_id=sanitize_text(tool_call.id) if tool_call and tool_call.id else None,
        )
    except ValidationError as error:
        raise UsageError(f"The request for '{request.name}' is invalid: {describe_error(error)}") from None


async def download_result(
    client: NestedCallClient, grant: messages.Grant, nested: NestedCall, result: NestedResult
) -> messages.CallResult:
    """Convert `result`, and download the payloads that did not fit in its message."""

    async def download_payload(part: Literal["input", "output"], size: int) -> str | None:
        return (await client.download_nested_payload(grant, result.call, part, size)).decode() if size else None

    return messages.CallResult(
        call=result.call,
        position=0,
        kind=nested.kind,
        name=nested.name,
        state="failed" if result.error else "completed",
        opened_at=0,
        settled_at=0,
        output=result.output or await download_payload("output", result.output_size),
        error=result.error,
        input=result.edited_input or await download_payload("input", result.edited_input_size),
        reused=result.reused,
    )
