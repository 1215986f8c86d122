from recibo_testing.fake_provider.server import Reply, Request, ToolCall
from tests.support.gateway.helpers import SAMPLE_RESPONSE_TEXT
from tests.support.gateway.wire_formats import anthropic, google


def test_scripted_formats_validate_against_the_provider_sdk_types():
    from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
    from google.genai.types import GenerateContentResponse
    from pydantic import TypeAdapter

    request = Request("/v1beta/models/m:generateContent", {}, {"model": "m"})
    reply = Reply(SAMPLE_RESPONSE_TEXT, tool_calls=[ToolCall("weather", {"city": "Lima"})])
    Message.model_validate(anthropic.build_response_body(request, reply))
    ErrorResponse.model_validate(anthropic.build_error_body(Reply(status=529)))
    events = [event for event in anthropic.generate_stream_events(request, reply) if event["type"] != "ping"]
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(events)
    for response in (google.build_response_body(request, reply), *google.generate_stream_events(request, reply)):
        GenerateContentResponse.model_validate(response)
