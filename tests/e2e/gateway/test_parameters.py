"""LangChain's client works with providers that reject parameters by model, as their own client libraries state."""

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from recibo_testing.fake_provider.server import Reply, ToolCall


class Risk(BaseModel):
    score: int


def find_rejected_parameter(request):
    """Return a parameter that gpt-5-mini, Claude Sonnet 5.6 or the Gemini API rejects, or None."""
    body = request.body
    if "gemini" in request.path:
        return next((name for name in body.get("generationConfig", ()) if "penalty" in name.lower()), None)
    if body["model"] == "claude-sonnet-5-6":
        if body.get("tool_choice", {}).get("type") in ("any", "tool"):
            return "tool_choice"
        if body.get("thinking", {}).get("type") == "disabled":
            return "thinking"
    elif body.get("reasoning_effort", body.get("reasoning", {}).get("effort")) in ("none", "xhigh"):
        return "reasoning_effort"
    return next((name for name in ("temperature", "top_p", "frequency_penalty") if name in body), None)


def enforce_rules(script):
    def run_script(request):
        parameter = find_rejected_parameter(request)
        return Reply(f"Unsupported parameter: '{parameter}'.", status=400) if parameter else script(request)

    return run_script


def create_chat_model(attempt, engine, **settings):
    return ChatOpenAI(model=engine, base_url=attempt.model["base_url"], api_key=attempt.model["api_key"], **settings)


@pytest.mark.parametrize("use_responses_api", [False, True], ids=["chat", "responses"])
@pytest.mark.parametrize("engine", ["openai", "sonnet", "google"])
def test_an_agent_with_rejected_parameters_gets_its_structured_response(attempt, providers, engine, use_responses_api):
    providers.script = enforce_rules(lambda request: Reply(tool_calls=[ToolCall("Risk", {"score": 7})]))
    settings = {"temperature": 0, "verbosity": "low", "reasoning_effort": "none"}
    settings |= {"model_kwargs": {"parallel_tool_calls": False}} | (
        {} if use_responses_api else {"frequency_penalty": 1}
    )
    agent = create_agent(
        create_chat_model(attempt, engine, use_responses_api=use_responses_api, **settings), response_format=Risk
    )
    assert agent.invoke({"messages": "Score it."})["structured_response"] == Risk(score=7)
    assert len(providers.requests) == 1


@pytest.mark.parametrize("use_responses_api", [False, True], ids=["chat", "responses"])
def test_each_engine_of_a_fallback_applies_its_own_defaults_and_rules(attempt, providers, use_responses_api):
    providers.script = lambda request: "Hello." if "haiku" in request.body["model"] else Reply(status=404)
    chat_model = create_chat_model(attempt, "sonnet", temperature=0, use_responses_api=use_responses_api)
    assert chat_model.invoke("Hello?").text == "Hello."
    sent_parameters = [
        (request.body.get("temperature"), request.body.get("output_config")) for request in providers.requests
    ]
    assert sent_parameters == [(None, {"effort": "high"}), (0, None)]


@pytest.mark.parametrize("streaming", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("engine", ["openai", "gpt-6"])
def test_text_ends_at_a_stop_sequence_that_the_model_rejects(attempt, providers, engine, streaming):
    providers.script = lambda request: "Action: look\nObservation: invented"
    chat_model = create_chat_model(attempt, engine, streaming=streaming, use_responses_api=False).bind_tools([Risk])
    assert chat_model.invoke("Hello?", stop=["\nObservation:"]).text == "Action: look"
    assert [request.is_responses_api for request in providers.requests] == [engine == "gpt-6"]


def test_a_fallback_that_accepts_stop_sequences_receives_them(attempt, providers):
    providers.script = lambda request: "Hello." if "haiku" in request.body["model"] else Reply(status=404)
    assert create_chat_model(attempt, "openai-to-claude").invoke("Hello?", stop=["END"]).text == "Hello."
    assert providers.requests[-1].body["stop_sequences"] == ["END"]
