"""The gateway calls the libraries' converters directly, and must produce the same results as the libraries' clients."""

import copy
import json

import httpx
import pytest
from any_llm import AnyLLM

from recibo_contracts.config.workspace import Engine
from recibo_gateway.providers.any_llm import AnyLlmClient
from recibo_gateway.providers.errors import EngineError
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.normalization import StreamNormalizer, normalize_request_body
from recibo_gateway.providers.reasoning import ReasoningState
from recibo_testing.fake_provider.server import Reply, Request, ToolCall
from tests.support.gateway.providers import MODELS, PROVIDER_API_KEY
from tests.support.gateway.wire_formats import anthropic, google

WIRE_FORMATS = {"anthropic": anthropic, "google": google}
parametrize_provider_kinds = pytest.mark.parametrize("kind", WIRE_FORMATS)
parametrize_streaming = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
SCHEMA = {"type": "object", "properties": {"city_name": {"type": "string"}}, "required": ["city_name"]}
NULLABLE_SCHEMA = {"type": "object", "properties": {"at": {"type": ["string", "null"], "default": None}}}
IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,+/+/AAAA"}}
TOOL_CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city_name": null}'}}
TOOL_CALL["extra_content"] = {"google": {"thought_signature": "+/+/AAAA"}}
REQUESTS = {
    "bare": {},
    "sampling": {"temperature": 0, "top_p": 0.5, "stop": "END", "seed": 7, "reasoning_effort": "low"},
    "schema": {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}},
    "tools": {
        "tools": [
            {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
            {"type": "function", "function": {"name": "clock", "parameters": NULLABLE_SCHEMA}},
        ],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Où?"}, IMAGE_PART]},
            {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Mild."},
        ],
    },
}


class RecordingProvider:
    """Records requests and returns one fixed response, to both the gateway and a library's client."""

    url = "http://127.0.0.1:0"

    def __init__(self, kind, documents, stream):
        self.engine = Engine(provider=kind, model=MODELS[kind])
        self.response_body = "".join(
            map(WIRE_FORMATS[kind].format_sse_frame if stream else json.dumps, documents)
        ).encode()
        self.requests = []

    async def post(self, url, headers, data):
        self._record_request(url, httpx.Headers(headers), data)
        yield self.response_body

    def handle(self, request):
        self._record_request(str(request.url), request.headers, request.content)
        return httpx.Response(200, headers={"content-type": "application/json"}, content=self.response_body)

    def _record_request(self, url, headers, data):
        body = json.loads(data)
        if body.get("stream") is False:
            del body["stream"]
        self.requests.append(
            (url, [headers.get(name) for name in ("x-api-key", "x-goog-api-key", "anthropic-version")], body)
        )

    async def send_through_gateway(self, body, operation="chat"):
        request = ModelRequest.parse(operation, json.dumps(body).encode())
        return [
            json.loads(document)
            async for document in AnyLlmClient("e", self.engine, PROVIDER_API_KEY, self).send_request(
                request, None, ReasoningState()
            )
        ]

    def create_library_client(self):
        http_client = httpx.AsyncClient(transport=httpx.MockTransport(self.handle))
        if self.engine.provider == "anthropic":
            return AnyLLM.create("anthropic", PROVIDER_API_KEY, self.url, http_client=http_client)
        options = {"httpx_async_client": http_client, "api_version": "v1beta"}
        return AnyLLM.create("gemini", PROVIDER_API_KEY, self.url, http_options=options, vertexai=False)

    async def send_through_library(self, body):
        fields = normalize_request_body(self.engine, ModelRequest("chat", copy.deepcopy(body), 0), None)
        response = await self.create_library_client().acompletion(**fields)
        if not body["stream"]:
            return [response.model_dump(mode="json", exclude_none=True)]
        normalizer = StreamNormalizer()
        chunks = [
            normalizer.normalize_chunk(chunk.model_dump(mode="json", exclude_none=True)) async for chunk in response
        ]
        return list(filter(None, chunks))


def create_recording_provider(kind, stream, transform=lambda text: text):
    wire_format, request = WIRE_FORMATS[kind], Request("/v1beta/models/m:generateContent", {}, {"model": "m"})
    reply = Reply("Let me see, then.", tool_calls=[ToolCall("weather", {"city_name": "Lima"}), ToolCall("clock")])
    documents = (
        list(wire_format.generate_stream_events(request, reply))
        if stream
        else [wire_format.build_response_body(request, reply)]
    )
    return RecordingProvider(kind, json.loads(transform(json.dumps(documents))), stream)


def build_request_body(stream, **fields):
    return {"model": "e", "messages": [{"role": "user", "content": "Hello?"}], "stream": stream} | fields


async def assert_same_translation(provider, body):
    responses = [await provider.send_through_gateway(body), await provider.send_through_library(body)]
    gateway_result, library_result = (
        [document | {"id": "", "created": 0} for document in response] for response in responses
    )
    assert gateway_result == library_result
    assert provider.requests[0] == provider.requests[1]


@parametrize_provider_kinds
@parametrize_streaming
@pytest.mark.parametrize("name", REQUESTS)
async def test_chat_translation_matches_the_library_client(kind, stream, name):
    await assert_same_translation(create_recording_provider(kind, stream), build_request_body(stream, **REQUESTS[name]))


@parametrize_provider_kinds
@parametrize_streaming
@pytest.mark.filterwarnings("ignore:.*NOVEL is not a valid")
async def test_unknown_fields_and_finish_reasons_are_accepted(kind, stream):
    def add_unknown_fields(text):
        text = text.replace('"stop_reason": "tool_use"', '"stop_reason": "novel"').replace('"STOP"', '"NOVEL"')
        return text.replace('"text":', '"novel": {"a": 1}, "text":').replace('"role":', '"novel": 1, "role":')

    await assert_same_translation(
        create_recording_provider(kind, stream, add_unknown_fields), build_request_body(stream)
    )


@parametrize_streaming
async def test_google_signatures_and_citations_match_the_library_client(stream):
    def add_signatures_and_citations(text):
        text = text.replace('"functionCall":', '"thoughtSignature": "+/+/AAAA", "functionCall":')
        return text.replace('"finishReason":', '"citationMetadata": {"citationSources": [{}]}, "finishReason":')

    await assert_same_translation(
        create_recording_provider("google", stream, add_signatures_and_citations), build_request_body(stream)
    )


async def test_embeddings_translation_matches_the_library_client():
    provider = RecordingProvider("google", [{"embeddings": [{"values": [0.5]}, {"values": [1.0]}]}], False)
    gateway_result = await provider.send_through_gateway(
        {"model": "e", "input": ["a", "b"], "dimensions": 1}, "embeddings"
    )
    contents = [{"parts": [{"text": text}]} for text in "ab"]
    library_result = await provider.create_library_client().aembedding(
        MODELS["google"], contents, config={"output_dimensionality": 1}
    )
    assert gateway_result == [library_result.model_dump(exclude_none=True)]
    assert provider.requests[0] == provider.requests[1]


@parametrize_provider_kinds
@pytest.mark.parametrize("fields", [{"n": 2}, {"model_id": "other"}, {"extra_headers": {"x": "y"}}], ids=str)
async def test_unsupported_parameter_is_rejected_before_sending(kind, fields):
    provider = create_recording_provider(kind, False)
    with pytest.raises(EngineError) as raised:
        await provider.send_through_gateway(build_request_body(False, **fields))
    assert (raised.value.category, provider.requests) == ("model_rejected", [])
