"""Adds an engine's default parameters to a request, and removes or changes those that the engine's model rejects.

A client library does this by model name. Behind the gateway it sees only an engine's name, and a fallback may have
another provider. The rules here are those of Pydantic AI's and LangChain's clients, applied to the model's profile.
"""

import json
from collections.abc import Collection
from functools import cache
from typing import Any, get_args

lazy from pydantic_ai.profiles import DEFAULT_PROMPTED_OUTPUT_TEMPLATE
lazy from pydantic_ai.profiles.anthropic import ANTHROPIC_SAMPLING_PARAMS, ANTHROPIC_THINKING_BUDGET_MAP
lazy from pydantic_ai.profiles.openai import SAMPLING_PARAMS

from recibo_contracts.config.engine_parameters import ReasoningEffort
from recibo_contracts.config.workspace import Engine
from recibo_gateway.model_profiles import ModelProfile, get_model_profile, is_known_openai_model, is_reasoning_enabled
from recibo_platform.observability.logging import log

type Body = dict[str, Any]

_EFFORTS: tuple[str, ...] = get_args(ReasoningEffort)
_RESPONSES_PATHS = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}
"""The Chat Completions parameters that the Responses API nests in an object."""
_CHAT_ONLY_PARAMETERS = {"frequency_penalty", "presence_penalty", "seed"}


def adapt_request_body(engine: Engine, operation: str, body: Body) -> Body:
    """Return `body` as the model of `engine` accepts it. `body` is not modified, and the function is idempotent.

    Args:
        engine: The engine that will receive the request.
        operation: `chat`, `responses` or `embeddings`.
        body: The request in the format of `operation`. A malformed value is retained, for the provider to reject.
    """
    if operation == "embeddings":
        return body
    is_responses = operation == "responses"
    requested = _flatten_responses_body(body) if is_responses else dict(body)
    for name, value in vars(engine.parameters).items():
        if value is not None and requested.get(name) is None and not (is_responses and name in _CHAT_ONLY_PARAMETERS):
            requested[name] = value
    adapted, profile = dict(requested), get_model_profile(engine)
    match engine.provider:
        case "openai":
            _adapt_for_openai(adapted, profile, engine, is_responses)
        case "anthropic":
            _adapt_for_anthropic(adapted, profile)
        case "google":
            _adapt_for_google(adapted, profile)
    for name, value in requested.items():
        if value is not None and adapted.get(name) is not value and name != "messages":
            _log_first_change(engine.model, name)
    return _nest_responses_body(adapted) if is_responses else adapted


def _adapt_for_openai(body: Body, profile: ModelProfile, engine: Engine, is_responses: bool) -> None:
    if not profile.get("supports_thinking"):
        # The profile of an unknown name, such as an Azure deployment's, also says that the model does not reason.
        if is_known_openai_model(engine.model):
            _remove_parameters(body, "reasoning_effort", "reasoning", "verbosity")
        return
    is_accepted_by_effort = {
        "none": profile.get("openai_supports_reasoning_effort_none"),
        "minimal": profile.get("openai_supports_minimal_reasoning_effort"),
        "max": is_responses and profile.get("openai_responses_supports_max_reasoning_effort"),
    }
    efforts = profile.get("openai_reasoning_efforts", _EFFORTS)
    _select_nearest_effort(body, [effort for effort in efforts if is_accepted_by_effort.get(effort, True)])
    if is_reasoning_enabled(profile, body.get("reasoning_effort")):
        _remove_parameters(body, *(name.removeprefix("openai_") for name in SAMPLING_PARAMS))


def _adapt_for_anthropic(body: Body, profile: ModelProfile) -> None:
    _remove_parameters(body, "verbosity")
    has_thinking_budget = not profile["anthropic_supports_adaptive_thinking"]
    if not has_thinking_budget:
        is_accepted_by_effort = {
            "none": not (
                profile["thinking_always_enabled"] or profile["anthropic_disables_thinking_with_between_tools"]
            ),
            "minimal": False,
            "xhigh": profile["anthropic_supports_xhigh_effort"],
        }
        _select_nearest_effort(body, [effort for effort in _EFFORTS if is_accepted_by_effort.get(effort, True)])
    elif any(
        # The output limit must hold the minimum thinking budget, and as many tokens for the answer.
        isinstance(limit := body.get(name), int) and limit < 2 * ANTHROPIC_THINKING_BUDGET_MAP["minimal"]
        for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")
    ):
        _remove_parameters(body, "reasoning_effort")
    is_thinking = is_reasoning_enabled(profile, body.get("reasoning_effort"))
    if profile["anthropic_disallows_sampling_settings"] or (
        is_thinking and profile["anthropic_restricts_sampling_with_thinking"]
    ):
        _remove_parameters(body, *ANTHROPIC_SAMPLING_PARAMS)
    elif isinstance(temperature := body.get("temperature"), int | float):
        body["temperature"] = min(temperature, 1)  # OpenAI's range ends at 2, and Anthropic's at 1.
        if profile["anthropic_disallows_temperature_with_top_p"]:
            _remove_parameters(body, "top_p")
    # The tools and the prompt stay as they are, because these models reject a thinking block whose prefix has changed.
    can_force_tool = profile["supports_forced_tool_choice"] and not (is_thinking and has_thinking_budget)
    if not can_force_tool and _is_forced_tool_choice(body.get("tool_choice")):
        body["tool_choice"] = "auto"
    if not profile["supports_json_schema_output"]:
        _move_schema_to_prompt(body)


def _adapt_for_google(body: Body, profile: ModelProfile) -> None:
    # The Gemini API rejects the penalties for every model, and has no equivalent of the other two parameters.
    _remove_parameters(body, "frequency_penalty", "presence_penalty", "parallel_tool_calls", "verbosity")
    if not profile["supports_thinking"]:
        _remove_parameters(body, "reasoning_effort")
    elif profile["google_supports_thinking_level"]:
        levels = profile.get("google_thinking_levels", _EFFORTS[1:])
        _select_nearest_effort(body, [level.lower() for level in levels])
    elif profile["thinking_always_enabled"]:
        _select_nearest_effort(body, _EFFORTS[1:])
    if body.get("tools") and not profile["google_supports_tool_combination"]:
        _move_schema_to_prompt(body)


def _remove_parameters(body: Body, *names: str) -> None:
    for name in names:
        body.pop(name, None)


def _select_nearest_effort(body: Body, accepted_efforts: Collection[str]) -> None:
    """Replace a rejected `reasoning_effort` with the next higher accepted effort, or else with the highest."""
    effort = body.get("reasoning_effort")
    if effort not in _EFFORTS or effort in accepted_efforts:
        return
    index = _EFFORTS.index(effort)
    candidates = (*_EFFORTS[index:], *reversed(_EFFORTS[:index]))
    if nearest_effort := next((candidate for candidate in candidates if candidate in accepted_efforts), None):
        body["reasoning_effort"] = nearest_effort
    else:
        del body["reasoning_effort"]


def _is_forced_tool_choice(tool_choice: object) -> bool:
    if isinstance(tool_choice, dict):
        return tool_choice.get("type") in ("function", "custom")
    return tool_choice in ("required", "any")


def _move_schema_to_prompt(body: Body) -> None:
    """Replace the JSON Schema in a Chat Completions `response_format` with a system message that contains it."""
    match body.get("response_format"):
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            del body["response_format"]
            instruction = DEFAULT_PROMPTED_OUTPUT_TEMPLATE.format(schema=json.dumps(schema)).strip()
            body["messages"] = [{"role": "system", "content": instruction}, *body["messages"]]


def _flatten_responses_body(body: Body) -> Body:
    """Return a copy of `body` in which the parameters in `_RESPONSES_PATHS` have their Chat Completions names."""
    flattened = dict(body)
    for name, (parent, key) in _RESPONSES_PATHS.items():
        if isinstance(body.get(parent), dict) and key in body[parent]:
            flattened[parent] = dict(body[parent])
            flattened[name] = flattened[parent].pop(key)
            if not flattened[parent]:
                del flattened[parent]
    return flattened


def _nest_responses_body(body: Body) -> Body:
    for name, (parent, key) in _RESPONSES_PATHS.items():
        if (value := body.pop(name, None)) is not None and isinstance(siblings := body.get(parent) or {}, dict):
            body[parent] = siblings | {key: value}
    return body


@cache
def _log_first_change(model: str, parameter: str) -> None:
    log.warning("The model rejects a parameter, so the gateway changes or omits it", model=model, parameter=parameter)
