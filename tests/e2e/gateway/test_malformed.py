"""Malformed requests are attributed to the caller and malformed responses to the engine. Neither causes a 500."""

import json

import pytest

from recibo_testing.fake_provider.server import Reply
from tests.support.gateway.helpers import HTTP_CLIENT, build_chat_request, capture_gateway_error
from tests.support.gateway.providers import PROVIDER_KINDS, RawReply
from tests.support.gateway.wire_formats import anthropic, google

VALID_REQUEST = build_chat_request(model="main")
MALFORMED_REQUESTS = [
    *(b"", b"{", b"[]", b"null", b"\xff", b"[" * 5000, b'{"model": "main", "messages": [{"content": "\\ud800"}]}'),
    {"model": "main"},
    build_chat_request(),
    *(VALID_REQUEST | {"messages": value} for value in ([], "hi", [1], None)),
    *(VALID_REQUEST | {"max_tokens": value} for value in (0, -1, "9", 1.5, 10**30, True)),
    *(VALID_REQUEST | {"model": value} for value in (7, None, "x" * 300)),
    *(
        VALID_REQUEST | fields
        for fields in ({"stream": "yes"}, {"n": 0}, {"stream_options": 3}, {"temperature": float("nan")})
    ),
    *(VALID_REQUEST | {name: "other"} for name in ("models", "fallbacks", "api_base", "n_predict")),
]
UNTRANSLATABLE = [
    {"messages": [{}]},
    {"messages": [{"role": "user", "content": [7]}]},
    {"messages": [{"role": "assistant", "tool_calls": [{"id": "a"}]}]},
    {"tools": [7]},
    {"tools": [{"type": "function"}]},
    {"response_format": {"type": "json_schema"}},
    {"temperature": "warm"},
    {"extra_headers": {"x": "y"}},
]
VALID_RESPONSE = {"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}
UNPARSABLE_RESPONSES = ["", "<html>Sign in</html>", "[]", "null", "{}", '{"choices": [', "data: {\n\n", "data: 7\n\n"]
MALFORMED_OPENAI_RESPONSES = [
    *({"choices": value} for value in ([], {}, "x", [7], [{}], [{"message": {}, "finish_reason": ["x"]}])),
    *(VALID_RESPONSE | {"usage": {"prompt_tokens": value}} for value in (-1, 10**30, "many", float("nan"), [])),
    VALID_RESPONSE | {"usage": 7},
    {"error": {"message": "NUL \0 and more"}},
]


def test_malformed_request_is_rejected_without_reaching_a_provider(attempt, providers):
    for body in MALFORMED_REQUESTS:
        response = attempt.post(body)
        assert (response.status_code, response.json()["error"]["code"]) == (400, "model_rejected"), body
    for body in ({"model": "main"}, {"model": "main", "input": []}, {"model": "google-vectors", "input": [[1]]}):
        assert attempt.post(body, "embeddings").status_code == 400, body
    assert attempt.post(VALID_REQUEST | {"model": "a\0b"}).status_code == 403
    assert attempt.model_request_records[-1].error.startswith("model_forbidden")
    assert attempt.post(b" " * (33 * 2**20)).status_code == 413
    assert attempt.post(VALID_REQUEST, "completions").status_code == 404
    assert HTTP_CLIENT.get(f"{attempt.model['base_url']}/chat/completions").status_code == 404
    assert providers.requests == []


def test_unusual_valid_text_is_forwarded_unchanged(attempt, providers):
    providers.script = lambda request: request.text
    for text in ("NUL \0 🙂", "x" * 2**21):
        assert attempt.request_completion("main", text) == text


@pytest.mark.parametrize("kind", ["anthropic", "google"])
def test_untranslatable_request_is_rejected_without_opening_the_breaker(attempt, providers, kind):
    for fields in UNTRANSLATABLE:
        for stream in (False, True):
            assert attempt.post(build_chat_request(model=kind, stream=stream) | fields).status_code == 400, fields
    assert attempt.request_completion(kind) == "Hello."


@pytest.mark.parametrize("kind", PROVIDER_KINDS)
@pytest.mark.parametrize("stream", [False, True])
def test_malformed_response_triggers_fallback(attempt, providers, kind, stream):
    malformed_replies = [RawReply(text) for text in UNPARSABLE_RESPONSES] + [
        RawReply("<html>", status=502),
        RawReply('{"error": 7}', status=500),
    ]
    malformed_replies += [
        RawReply("", status=307, headers={"Location": providers.base_url}),
        Reply("Hi.", break_after=0),
    ]
    if kind.startswith("openai") and not stream:
        malformed_replies += [RawReply(json.dumps(response)) for response in MALFORMED_OPENAI_RESPONSES]
    for reply in malformed_replies:
        providers.script = lambda request, reply=reply: reply if request.body.get("model") != "spare" else "Spare."
        assert attempt.request_completion(f"{kind}-fails", stream=stream) == "Spare.", reply
        providers.script = lambda request: "Well."  # A success keeps the circuit breaker closed.
        assert attempt.request_completion(f"{kind}-fails") == "Well."


@pytest.mark.parametrize("kind", PROVIDER_KINDS)
def test_interrupted_stream_ends_in_an_error_without_fallback(attempt, providers, kind):
    providers.script = lambda request: Reply("A long answer that goes on for a good many chunks.", break_after=4)
    category, message = capture_gateway_error(attempt.request_completion, f"{kind}-fails", stream=True)
    assert (category, len(providers.requests)) == ("model_unavailable", 1)
    assert "connection was lost" in message
    providers.script = lambda request: "Well."
    assert attempt.request_completion(f"{kind}-fails") == "Well."


@pytest.mark.parametrize(("kind", "wire_format"), [("anthropic", anthropic), ("google", google)])
def test_an_error_event_before_the_first_token_still_falls_back(attempt, providers, kind, wire_format):
    def script(request):
        if request.body.get("model") == "spare":
            return "Spare."
        initial_events = (
            [next(wire_format.generate_stream_events(request, Reply("Hi.")))] if wire_format is anthropic else []
        )
        return RawReply(
            "".join(
                map(
                    wire_format.format_sse_frame,
                    [*initial_events, wire_format.build_error_body(Reply("Overloaded", status=529))],
                )
            )
        )

    providers.script = script
    assert attempt.request_completion(f"{kind}-fails", stream=True) == "Spare."
    assert "Overloaded" in attempt.model_request_records[0].fallbacks[0].reason


def test_sse_events_may_have_comments_multiple_lines_and_any_line_ending(attempt, providers):
    first_chunk = '{"choices": [{"index": 0,\r\ndata: "delta": {"content": "Hi"}}]}'
    last_chunk = '{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}'
    providers.script = lambda request: RawReply(
        f": wait\r\n\r\ndata:\n\ndata: {first_chunk}\r\n\r\ndata:{last_chunk}\n\ndata: [DONE]"
    )
    assert attempt.request_completion("main", stream=True) == "Hi"
