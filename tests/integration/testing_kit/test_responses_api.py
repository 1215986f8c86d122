"""The test kit's provider resolves the Responses API's references, as the gateway does."""

import openai
import pytest

from recibo_testing.fake_provider.server import Provider, Reply, ToolCall


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_script_receives_the_history_behind_a_previous_response_id(stream):
    with (
        Provider(
            lambda request: "Noon." if request.tool_results else Reply(tool_calls=[ToolCall("clock")])
        ) as provider,
        openai.OpenAI(base_url=provider.gateway_url + "/v1", api_key="unused") as client,
    ):
        result = client.responses.create(model="main", input="What time is it?", stream=stream)
        first = list(result)[-1].response if stream else result
        tool_output = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "12:00"}
        second = client.responses.create(model="main", input=[tool_output], previous_response_id=first.id)
        with pytest.raises(openai.BadRequestError, match="Previous response with id"):
            client.responses.create(model="main", input="Hello?", previous_response_id="resp_unknown")
    assert second.output_text == "Noon."
    assert [message["role"] for message in provider.requests[1].messages] == ["user", "assistant", "tool"]
