"""The attributes of model requests' spans, and the bounds and redaction of captured content."""

import json

import pytest

from recibo._internal.span_content import MAX_CONTENT_BYTES, encode_content
from recibo_contracts.model_tokens import compute_model_token
from recibo_gateway.request_span import describe_exchange

FUNCTION = {"name": "pay", "arguments": '{"amount": 5}'}
TOOL = {"name": "pay", "description": "Pay.", "parameters": {"type": "object"}}
IMAGE = "data:image/png;base64,AAAA"
CHAT_REQUEST = {
    "temperature": 0,
    "max_completion_tokens": 9,
    "tools": [{"type": "function", "function": TOOL}],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Pay it."}]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "call_0", "function": FUNCTION}]},
        {"role": "tool", "tool_call_id": "call_0", "content": "declined"},
    ],
}
RESPONSES_REQUEST = {
    "temperature": 0,
    "max_output_tokens": 9,
    "tools": [{"type": "function", **TOOL}],
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Pay it."}]},
        {"type": "function_call", "call_id": "call_0", **FUNCTION},
        {"type": "function_call_output", "call_id": "call_0", "output": "declined"},
    ],
}
CHAT_MESSAGE = {"role": "assistant", "content": "Again.", "tool_calls": [{"id": "call_1", "function": FUNCTION}]}
CHAT_DELTAS = [
    {"content": "Aga"},
    {"content": "in.", "tool_calls": [{"index": 0, "id": "call_1", "function": {"name": "pay", "arguments": '{"am'}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": 'ount": 5}'}}]},
]
RESPONSE = {
    "id": "r",
    "output": [
        {"type": "reasoning", "summary": [], "encrypted_content": "opaque"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Again."}]},
        {"type": "function_call", "call_id": "call_1", **FUNCTION},
    ],
}


def encode_frames(*events):
    return "".join(f"event: chunk\ndata: {json.dumps(event)}\n\n" for event in events).encode()


EXCHANGES = {
    "chat": (
        CHAT_REQUEST,
        json.dumps({"id": "r", "choices": [{"message": CHAT_MESSAGE, "finish_reason": "tool_calls"}]}).encode(),
    ),
    "chat stream": (
        CHAT_REQUEST,
        encode_frames(
            *({"id": "r", "choices": [{"index": 0, "delta": delta}]} for delta in CHAT_DELTAS),
            {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]},
        ),
    ),
    "responses": (RESPONSES_REQUEST, json.dumps(RESPONSE).encode()),
    "responses stream": (
        RESPONSES_REQUEST,
        encode_frames({"response": {"id": "r", "output": []}}, {"delta": "Again."}, {"response": RESPONSE}),
    ),
}


def build_tool_call_part(call_id):
    return {"type": "tool_call", "id": call_id, "name": "pay", "arguments": {"amount": 5}}


@pytest.mark.parametrize("wire_format", EXCHANGES)
def test_content_is_not_captured_by_default(wire_format):
    attributes = describe_exchange(*EXCHANGES[wire_format])
    assert {name: value for name, value in attributes.items() if value is not None} == {
        "gen_ai.request.temperature": 0,
        "gen_ai.request.max_tokens": 9,
        "gen_ai.response.id": "r",
        "gen_ai.response.finish_reasons": ("tool_call",),
    }


@pytest.mark.parametrize("wire_format", EXCHANGES)
def test_every_wire_format_is_captured_in_the_conventions_format(capture_content, wire_format):
    attributes = describe_exchange(*EXCHANGES[wire_format])
    assert json.loads(attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Pay it."}]},
        {"role": "assistant", "parts": [build_tool_call_part("call_0")]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_0", "response": "declined"}]},
    ]
    parts = [{"type": "text", "content": "Again."}, build_tool_call_part("call_1")]
    assert json.loads(attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": parts, "finish_reason": "tool_call"}
    ]
    assert json.loads(attributes["gen_ai.tool.definitions"]) == [{"type": "function", **TOOL}]


def test_an_image_is_captured_without_its_data(capture_content):
    body = {"instructions": "Describe.", "input": [{"content": [{"type": "input_image", "image_url": IMAGE}]}]}
    attributes = describe_exchange(body, None)
    assert json.loads(attributes["gen_ai.input.messages"]) == [{"role": "user", "parts": [{"type": "input_image"}]}]
    assert json.loads(attributes["gen_ai.system_instructions"]) == [{"type": "text", "content": "Describe."}]


def test_a_malformed_exchange_keeps_its_other_attributes(capture_content):
    attributes = describe_exchange({"seed": 1, "top_p": "high", "messages": [7]}, b'{"choices": [1]}')
    assert {name for name, value in attributes.items() if value is not None} == {"gen_ai.request.seed"}


@pytest.mark.parametrize(("message_count", "text"), [(1, "é" * 1_000_000), (2_000, "a" * 900)], ids=["long", "many"])
def test_large_content_is_valid_bounded_json_with_the_latest_message(message_count, text):
    content = encode_content([{"index": index, "content": text} for index in range(message_count)])
    assert MAX_CONTENT_BYTES / 4 < len(content.encode()) <= MAX_CONTENT_BYTES
    assert json.loads(content)[-1]["index"] == message_count - 1


def test_secrets_are_masked(monkeypatch):
    monkeypatch.setenv("BANK_TOKEN", "from-the-environment")
    gateway_token = compute_model_token(call_id := f"{'a' * 28}-{'b' * 20}", "c" * 24)
    text = f"from-the-environment engine-key Bearer abc12345 postgresql://app:hunter2@127.0.0.1 {gateway_token}"
    content = encode_content({"text": text, "api_key": "any", "max_tokens": 5}, ["engine-key"])
    assert json.loads(content) == {
        "text": f"*** *** Bearer *** postgresql://app:***@127.0.0.1 {call_id}.***",
        "api_key": "***",
        "max_tokens": 5,
    }


def test_truncation_leaves_no_prefix_of_a_secret():
    assert "secret" not in encode_content("secret-value " * 10_000, ["secret-value"])
