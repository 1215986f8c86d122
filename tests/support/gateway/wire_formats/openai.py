"""The rules of OpenAI's API that the test kit's provider does not enforce."""

import json
import re

from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from recibo_testing.fake_provider.replies import Json, Request

REASONING_MODEL = "gpt-6-luna"
RESPONSES_ONLY_MODEL = "model-that-no-library-lists"


def find_request_error(request: Request) -> tuple[int, str] | None:
    """Return the status and the body with which the real API would reject `request`, or None."""
    model = request.body["model"]
    if request.is_responses_api:
        return _find_responses_error(request.body)
    if model == RESPONSES_ONLY_MODEL:
        return _build_error(
            404, "This model is only supported in v1/responses and not in v1/chat/completions.", "model"
        )
    if model == REASONING_MODEL and request.body.get("tools") and request.body.get("reasoning_effort") != "none":
        message = f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions."
        return _build_error(400, message, "reasoning_effort")
    if "stop" in request.body and re.match(r"gpt-[5-9]|o[34]", model):
        message = "Unsupported parameter: 'stop' is not supported with this model."
        return _build_error(400, message, "stop", "unsupported_parameter")
    return None


def add_reasoning_item(request: Request, documents: list[Json]) -> list[Json]:
    """Return a response or its events with a reasoning item before the tool calls."""
    response = documents[-1].get("response", documents[-1])
    call_ids = [item["call_id"] for item in response["output"] if item["type"] == "function_call"]
    if request.body["model"] != REASONING_MODEL or not call_ids:
        return documents
    item: Json = {"type": "reasoning", "id": f"rs_{call_ids[0]}", "summary": []}
    if "reasoning.encrypted_content" in request.body.get("include", ()):
        item["encrypted_content"] = f"encrypted:{call_ids[0]}"
    response["output"].insert(0, item)
    if not request.body.get("stream"):
        return documents
    events = [
        event | {"output_index": event["output_index"] + 1} if "output_index" in event else event for event in documents
    ]
    events[2:2] = [
        {"type": f"response.output_item.{name}", "output_index": 0, "item": item} for name in ("added", "done")
    ]
    return [event | {"sequence_number": index} for index, event in enumerate(events)]


def _find_responses_error(body: Json) -> tuple[int, str] | None:
    if unknown_names := body.keys() - ResponseCreateParamsStreaming.__annotations__:
        return _build_error(400, "Unknown parameter.", min(unknown_names), "unknown_parameter")
    if any("function" in tool for tool in body.get("tools", ())):
        return _build_error(400, "Missing required parameter.", "tools[0].name", "missing_required_parameter")
    call_ids = {item["call_id"] for item in body["input"] if item.get("type") == "function_call"}
    for item in body["input"]:
        if item.get("type") == "function_call_output" and item["call_id"] not in call_ids:
            return _build_error(400, "No tool call found for function call output.", "input")
        if "id" in item and "encrypted_content" not in item:
            return _build_error(404, "Item not found. Items are not persisted when `store` is set to false.", "input")
        if "encrypted_content" in item and body["model"] != REASONING_MODEL:
            return _build_error(400, "The encrypted content could not be verified.", None, "invalid_encrypted_content")
    return None


def _build_error(status: int, message: str, param: str | None, code: str | None = None) -> tuple[int, str]:
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return status, json.dumps({"error": error})
