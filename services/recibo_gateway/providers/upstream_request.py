"""Selects the API in which an engine receives a request, and builds the request's body for that API."""

from recibo_contracts.config.workspace import Engine
from recibo_gateway.engine_parameters import adapt_request_body
from recibo_gateway.model_profiles import requires_responses_api
from recibo_gateway.providers.model_request import ModelOperation
from recibo_gateway.translation.chat_request import build_chat_request
from recibo_gateway.translation.fields import Json
from recibo_gateway.translation.responses_request import build_responses_request


def select_upstream_operation(engine: Engine, operation: ModelOperation, body: Json) -> ModelOperation:
    """Return the API that the model of `engine` requires for the caller's `operation` and `body`."""
    if operation == "embeddings" or (operation, engine.provider) == ("responses", "openai"):
        return operation
    reasoning_effort = body.get("reasoning_effort") or engine.parameters.reasoning_effort
    return "responses" if requires_responses_api(engine, body | {"reasoning_effort": reasoning_effort}) else "chat"


def build_upstream_body(
    engine: Engine, operation: ModelOperation, upstream_operation: ModelOperation, body: Json
) -> Json:
    """Translate `body` to `upstream_operation` and then adapt it, because a model's rules differ between the APIs."""
    if upstream_operation != operation:
        body = (build_chat_request if upstream_operation == "chat" else build_responses_request)(body)
    return adapt_request_body(engine, upstream_operation, body)
