"""Validates a node's `CallRequest`, and builds the ledger's `Call` for it."""

from collections.abc import Collection
from typing import assert_never

from recibo._internal.runtime_protocol import CallRequest
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import Call
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import UsageError
from recibo_contracts.ids import suggest_name
from recibo_platform.engine.calls.new_receipts import STORAGE_FORMAT, build_receipt
from recibo_platform.observability.tracing import TraceContext

_STORAGE_FORMAT = STORAGE_FORMAT


def validate_call_is_declared(request: CallRequest, workspace: Workspace) -> None:
    """Raise `UsageError` unless recibo.yaml declares what `request` calls, and its undo."""
    declared_names: Collection[str]
    match request.kind:
        case "delegation":
            section, declared_names = "specialists", workspace.specialists
        case "effect":
            section, declared_names = "effects", workspace.effects
        case "child":
            section, declared_names = "flows", workspace.flows
        case "question" | "signal" | "timer" | "record":
            return
        case _:
            assert_never(request.kind)
    for name in (request.name, request.undo.name) if request.undo else (request.name,):
        if name not in declared_names:
            raise UsageError(f"'{name}' is not under `{section}` in recibo.yaml. {suggest_name(name, declared_names)}")


def begin_call(
    call_id: str,
    request: CallRequest,
    conversation_id: str,
    node: str,
    trace: TraceContext,
    output: bytes | None,
    reused_call_id: str | None = None,
) -> Call:
    """Return the call in its initial state. `output` is the value of a `record` call."""
    receipt = build_receipt(call_id, request, conversation_id, node, trace)
    receipt.reused_call_id, receipt.format = reused_call_id, _STORAGE_FORMAT
    call = Call(receipt, input=request.input, output=output)
    state_machine.initialize_call(call, request.input_schema.digest if request.input_schema else None)
    return call
