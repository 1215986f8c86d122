"""The parameters that a provider receives, the emulation of `stop`, and the parameters in the request's span."""

import json

import pytest

from recibo_contracts.config.workspace import Engine
from recibo_gateway.providers.engine_client import EngineClient
from recibo_gateway.providers.errors import EngineError
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.reasoning import ReasoningState
from recibo_gateway.providers.stop_sequences import StopSequenceFilter
from recibo_gateway.providers.upstream_request import build_upstream_body, select_upstream_operation
from recibo_gateway.request_span import describe_exchange

BODY = {"model": "main", "messages": [{"role": "user", "content": "Hello?"}]}
TOOLS = [{"type": "function", "function": {"name": "weather"}}]


def create_engine(model, **parameters):
    return Engine(provider="openai", model=model, base_url="http://127.0.0.1:0", parameters=parameters)


class StopRejectingHttpClient:
    url = "http://127.0.0.1:0"

    def __init__(self):
        self.stop_values = []

    async def post(self, url, headers, data):
        self.stop_values.append(stop := json.loads(data).get("stop"))
        if stop:
            error = EngineError("Unsupported parameter.", "model_rejected")
            error.status, error.param, error.code = 400, "stop", "unsupported_parameter"
            raise error
        yield json.dumps({"choices": [{"message": {"content": "one END two"}, "finish_reason": "length"}]}).encode()


@pytest.mark.parametrize(
    ("model", "expected_stop_values"), [("gpt-5-mini", [None, None]), ("unlisted-deployment", ["END", None, None])]
)
async def test_stop_is_emulated_if_the_profile_or_the_provider_rejects_it(model, expected_stop_values):
    http_client = StopRejectingHttpClient()
    client = EngineClient("main", create_engine(model), None, http_client)
    request = ModelRequest("chat", BODY | {"stop": "END"}, 0)
    for _ in range(2):
        (document,) = [document async for document in client.send_request(request, None, ReasoningState())]
        assert json.loads(document)["choices"] == [{"message": {"content": "one "}, "finish_reason": "stop"}]
    assert http_client.stop_values == expected_stop_values


@pytest.mark.parametrize("chunk_length", [1, 2, 3, 20])
@pytest.mark.parametrize(
    ("text", "expected"), [("a EEND b END", "a E"), ("a.* END", "a"), ("END", ""), ("ENd, EN", "ENd, EN")]
)
def test_each_streamed_choice_ends_at_its_first_stop_sequence(text, expected, chunk_length):
    stop_filter, texts = StopSequenceFilter(["END", ".*"]), ["", ""]
    parts = [{"delta": {"content": text[start : start + chunk_length]}} for start in range(0, len(text), chunk_length)]
    for part in [*parts, {"delta": {}, "finish_reason": "stop"}]:
        for index in range(2):
            (chunk,) = stop_filter.filter_document({"choices": [part | {"index": index}]})
            texts[index] += chunk["choices"][0]["delta"].get("content", "")
    assert texts == [expected, expected]


@pytest.mark.parametrize("is_default", [False, True])
def test_a_chat_request_that_is_sent_as_responses_keeps_the_maximum_effort(is_default):
    effort = {"reasoning_effort": "max"}
    engine = create_engine("gpt-6-luna", **effort if is_default else {})
    body = BODY | {"tools": TOOLS} | ({} if is_default else effort)
    operation = select_upstream_operation(engine, "chat", body)
    assert build_upstream_body(engine, "chat", operation, body)["reasoning"] == {"effort": "max"}


@pytest.mark.parametrize("body", [BODY, BODY | {"tools": TOOLS}, {"input": "Hello?"}])
def test_a_span_has_the_parameters_that_the_model_receives(body):
    engine = create_engine("gpt-6-luna", reasoning_effort="low")
    attributes = describe_exchange(body | {"temperature": 0}, None, engine=engine)
    assert {name: value for name, value in attributes.items() if value is not None} == {
        "gen_ai.request.reasoning.level": "low"
    }
