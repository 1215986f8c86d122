"""An engine's defaults, and the changes that each model's profile requires."""

import copy

import pytest
from pydantic import ValidationError

from recibo_contracts.config.workspace import Engine
from recibo_gateway.engine_parameters import adapt_request_body
from recibo_gateway.model_profiles import requires_responses_api

TOOLS = [{"type": "function", "function": {"name": "weather"}}]
SCHEMA_FORMAT = {"type": "json_schema", "json_schema": {"name": "risk", "schema": {"title": "Risk"}}}


def create_engine(model, **parameters):
    provider = {"gpt": "openai", "claude": "anthropic", "gemini": "google"}.get(model.partition("-")[0])
    return Engine(
        provider=provider or "openai-compatible", model=model, base_url="http://127.0.0.1:0", parameters=parameters
    )


def adapt_body(engine, body, operation="chat"):
    original = copy.deepcopy(body)
    adapted = adapt_request_body(engine, operation, body)
    assert body == original
    assert adapt_request_body(engine, operation, adapted) == adapted
    return adapted


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        ("gpt-5-mini", {"temperature": 0, "logprobs": True, "seed": 1}, {"seed": 1}),
        ("gpt-6-luna", {"temperature": 0}, {}),
        ("gpt-4.1", {"temperature": 0, "reasoning_effort": "low", "verbosity": "low"}, {"temperature": 0}),
        ("claude-sonnet-5-6", {"top_p": 1, "verbosity": "low", "tool_choice": TOOLS[0]}, {"tool_choice": "auto"}),
        ("claude-haiku-4-5", {"temperature": 1.5, "top_p": 0.5}, {"temperature": 1}),
        (
            "claude-haiku-4-5",
            {"temperature": 0, "reasoning_effort": "low", "tool_choice": "required"},
            {"reasoning_effort": "low", "tool_choice": "auto"},
        ),
        ("claude-haiku-4-5", {"reasoning_effort": "low", "max_tokens": 100}, {"max_tokens": 100}),
        ("gemini-2.0-flash", {"reasoning_effort": "low", "parallel_tool_calls": False, "presence_penalty": 1}, {}),
    ],
)
def test_a_rejected_parameter_is_omitted_or_changed(model, body, expected):
    assert adapt_body(create_engine(model), body) == expected


@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("gpt-6-luna", {"temperature": 0, "reasoning_effort": "none"}),
        ("gpt-unlisted-deployment", {"temperature": 0, "reasoning_effort": "low"}),
        ("gpt-5-mini", {"reasoning_effort": ["malformed"]}),
        ("claude-haiku-4-5", {"temperature": 0, "tool_choice": "required", "response_format": SCHEMA_FORMAT}),
        ("claude-sonnet-5-6", {"tool_choice": "none", "response_format": SCHEMA_FORMAT}),
        ("gemini-3.7-flash", {"tools": TOOLS, "response_format": SCHEMA_FORMAT}),
        ("llama3.2", {"temperature": 0, "reasoning_effort": "max", "verbosity": "low"}),
    ],
)
def test_other_parameters_are_unchanged(model, body):
    assert adapt_body(create_engine(model), body) == body


@pytest.mark.parametrize(
    ("model", "effort", "expected"),
    [
        ("gpt-5-mini", "none", "minimal"),
        ("gpt-5-mini", "max", "high"),
        ("gpt-6-luna", "minimal", "low"),
        ("gpt-6-luna", "max", "xhigh"),
        ("claude-sonnet-5-6", "none", "low"),
        ("claude-sonnet-4-6", "xhigh", "max"),
        ("gemini-2.5-pro", "none", "minimal"),
        ("gemini-3.1-pro-preview", "none", "low"),
    ],
)
def test_a_rejected_effort_becomes_the_nearest_accepted_effort(model, effort, expected):
    assert adapt_body(create_engine(model), {"reasoning_effort": effort}) == {"reasoning_effort": expected}


@pytest.mark.parametrize("model", ["gemini-2.5-flash", "claude-sonnet-4-0"])
def test_a_schema_that_the_model_cannot_enforce_moves_to_the_prompt(model):
    body = adapt_body(create_engine(model), {"messages": [], "tools": TOOLS, "response_format": SCHEMA_FORMAT})
    assert "response_format" not in body
    assert '{"title": "Risk"}' in body["messages"][0]["content"]


def test_a_default_applies_only_if_the_request_does_not_set_the_parameter():
    engine = create_engine("gpt-6-luna", reasoning_effort="none", verbosity="low", temperature=0.5, seed=1)
    assert adapt_body(engine, {"temperature": 0, "seed": None}) == {
        "reasoning_effort": "none",
        "verbosity": "low",
        "temperature": 0,
        "seed": 1,
    }
    assert adapt_body(engine, {"reasoning": {"effort": "max"}, "text": {"format": {"type": "text"}}}, "responses") == {
        "reasoning": {"effort": "max"},
        "text": {"format": {"type": "text"}, "verbosity": "low"},
    }
    assert adapt_body(engine, {"input": "a"}, "embeddings") == {"input": "a"}


def test_a_default_cannot_raise_the_cost_of_a_request():
    with pytest.raises(ValidationError, match=r"parameters\.n\b"):
        create_engine("gpt-6-luna", n=8)


@pytest.mark.parametrize(
    ("model", "body", "expected"),
    [
        ("gpt-6-luna", {"tools": TOOLS}, True),
        ("gpt-6-luna", {"tools": TOOLS, "reasoning_effort": "none"}, False),
        ("gpt-6-luna", {}, False),
        ("gpt-5.4", {"tools": TOOLS}, False),
        ("gpt-5.4", {"tools": TOOLS, "reasoning_effort": "low"}, True),
        ("gpt-5-mini", {"tools": TOOLS}, False),
        ("gpt-5-pro", {}, True),
    ],
)
def test_tools_with_reasoning_and_some_models_require_the_responses_api(model, body, expected):
    assert requires_responses_api(create_engine(model), body) is expected
