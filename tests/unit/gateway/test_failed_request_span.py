"""The span of a failed model request does not report a normal finish reason."""

import pytest

from recibo_gateway.errors import GatewayError
from recibo_gateway.request_span import describe_exchange

ERROR = GatewayError("model_unavailable", "Outage.")
CHAT_CHUNK = b'data: {"choices": [{"delta": {"content": "Hel"}}]}\n\n'
CREATED_EVENT = b'data: {"type": "response.created", "response": {"output": [], "error": null}}\n\n'


@pytest.mark.parametrize(
    ("content", "expected_reasons"),
    [
        (ERROR.encode_body(), None),
        (CHAT_CHUNK + ERROR.encode_frame("chat"), ("error",)),
        (CREATED_EVENT + ERROR.encode_frame("responses"), ("error",)),
    ],
    ids=["error body", "chat stream", "responses stream"],
)
def test_finish_reason_of_a_failed_request(content, expected_reasons):
    assert describe_exchange({}, content)["gen_ai.response.finish_reasons"] == expected_reasons
