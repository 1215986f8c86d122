"""Requests a result that needs the project's code from an orchestrator."""

from typing import Any

from recibo_contracts.errors import LimitExceeded, Unavailable
from recibo_contracts.messages import BusMessage
from recibo_contracts.project_messages import Operation, OperationResponse, get_operation_subject
from recibo_platform.messaging.encoding import encode_message
from recibo_platform.messaging.message_bus import MessageBus

# If no orchestrator is subscribed, NATS fails the request immediately.
_TIMEOUT_SECONDS = 60


async def request_operation(bus: MessageBus, operation: Operation, request: BusMessage) -> Any:
    """Return the result of `operation`. Raise `Unavailable` if it fails or no orchestrator replies."""
    subject = get_operation_subject(bus.subjects, operation)
    try:
        response = await bus.request(subject, encode_message(request), OperationResponse, _TIMEOUT_SECONDS)
    except Unavailable:
        raise Unavailable(f"No orchestrator replied to the operation {operation}. Send the request again.") from None
    if response.exceeds_limit:
        raise LimitExceeded(response.error_message)
    if response.error_message is not None:
        raise Unavailable(f"The operation {operation} failed in the orchestrator: {response.error_message}")
    return response.result
