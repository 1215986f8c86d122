"""Parses a framework's result into the capability's output type, and asks a model to repair invalid text."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, get_args, get_origin

import httpx
from pydantic import BaseModel

from recibo.errors import InvalidOutput
from recibo.handlers import Context, Model
from recibo_contracts.errors import InvalidPayload, Unavailable, UsageError
from recibo_contracts.model_tokens import add_error_marker, find_gateway_error
from recibo_contracts.serialization.codec import Codec

MAX_REPAIR_ATTEMPTS = 2
REPAIR_PROMPT = (
    "You are given a task's input, an answer to it that is not in the required form, and what is wrong with it. "
    "Write the same answer in the required form. Keep its facts and invent none."
)

_CODE_FENCE = re.compile(r"```[a-zA-Z]*\n(.*?)```", re.DOTALL)


class OutputParser:
    """Converts the raw output of one attempt to the output type. Adapters reach it as `run.answers`.

    Args:
        codec: The codec of the output type.
        input_text: The call's input, which repair requests include.
        ctx: The handler's context, whose model receives repair requests.
    """

    def __init__(self, codec: Codec[Any], input_text: str, ctx: Context) -> None:
        self._codec = codec
        self._input_text = input_text
        self._ctx = ctx
        self.schema: dict[str, Any] = json.loads(codec.validation_schema.text)
        self.engine: str | None = None
        """The engine of the latest chat request, which also receives repair requests. None is the default engine."""

    def set_engine(self, engine: str | None) -> None:
        """Send subsequent repair requests to `engine`, or to the default engine if it is None."""
        self.engine = engine

    @property
    def instruction(self) -> str:
        """The prompt text that specifies the output's JSON Schema. It is empty if the output type is `str`.

        The schema goes in the prompt because some models skip their tools when a request has a `response_format`.
        """
        if self._is_text:
            return ""
        return f"Your final answer must be only JSON that fits this JSON Schema: {self._codec.validation_schema.text}"

    @property
    def object_schema(self) -> dict[str, Any] | None:
        """The output's JSON Schema if it describes an object, or None. Providers enforce only object schemas."""
        return self.schema if self.schema.get("type") == "object" else None

    @property
    def _is_text(self) -> bool:
        value_type = self._codec.value_type
        return (get_args(value_type)[0] if get_origin(value_type) is Annotated else value_type) is str

    async def parse_or_repair(self, raw_output: object) -> Any:
        """Convert `raw_output` to the output type.

        Only text is repaired. Repairs are separate model requests, so no agent or tool runs again.

        Args:
            raw_output: A model's text, or a value that the output type can validate.

        Returns:
            A value of the output type.

        Raises:
            InvalidOutput: `raw_output` is invalid and could not be repaired.
            Unavailable: A repair request failed for a reason other than `model_rejected`.
        """
        try:
            return self._parse_text(raw_output) if isinstance(raw_output, str) else self._convert_value(raw_output)
        except InvalidPayload as error:
            if not isinstance(raw_output, str) or not raw_output.strip() or self._is_text:
                raise InvalidOutput(str(error)) from None
            return await self._repair_output(raw_output, str(error))

    def _convert_value(self, value: object) -> Any:
        try:
            return self._codec.validate(value)
        except InvalidPayload:
            if not isinstance(value, BaseModel):
                raise
            # The agent's output schema may be another class with the same fields.
            return self._codec.decode(value.model_dump_json(by_alias=False))

    def _parse_text(self, text: str) -> Any:
        if self._is_text:
            return self._codec.validate(text)
        text = text.rpartition("</think>")[2].strip() if text.lstrip().startswith("<think>") else text.strip()
        # Text without JSON is parsed as a JSON string, because models omit the quotes around an enum value.
        return self._codec.decode_reply(next(filter(_is_json, _iterate_json_candidates(text)), json.dumps(text)))

    async def _repair_output(self, raw_output: str, error_message: str) -> Any:
        try:
            model = self._ctx.model
        except UsageError:
            raise InvalidOutput(error_message) from None
        schema = self.object_schema
        for _ in range(MAX_REPAIR_ATTEMPTS):
            try:
                reply = await request_chat_completion(
                    model,
                    self.engine,
                    self._build_repair_request(raw_output, error_message) | build_response_format(schema),
                )
            except Unavailable as error:
                if not is_rejection(error):
                    raise
                schema = None  # Some engines reject some schemas, so the next request has none.
                continue
            try:
                return self._parse_text(reply.get("content") or "")
            except InvalidPayload as error:
                error_message = str(error)
        raise InvalidOutput(
            f"{error_message}. The output was still invalid after the model was asked "
            f"{MAX_REPAIR_ATTEMPTS} times to repair it."
        )

    def _build_repair_request(self, raw_output: str, error_message: str) -> dict[str, Any]:
        messages = [
            {"role": "system", "content": f"{REPAIR_PROMPT} {self.instruction}"},
            {
                "role": "user",
                "content": f"Input:\n{self._input_text}\n\nAnswer:\n{raw_output}\n\nProblem:\n{error_message}",
            },
        ]
        return {"messages": messages}


def build_response_format(schema: dict[str, Any] | None) -> dict[str, Any]:
    """Return the chat request parameters that enforce `schema`, or an empty dict if there is no schema."""
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    return {"response_format": response_format} if schema else {}


def is_rejection(error: Exception) -> bool:
    """Return whether `error` is the gateway's `model_rejected` error."""
    return (find_gateway_error(error) or ("",))[0] == "model_rejected"


def create_gateway_unavailable_error(model: Model, cause: Exception) -> Unavailable:
    """Create the `model_unavailable` error for a connection failure `cause` at the gateway of `model`."""
    error = Unavailable(
        add_error_marker("model_unavailable", f"The gateway at {model.base_url} didn't answer. Is it running?")
    )
    error.__cause__ = cause  # The worker inspects the cause to decide whether to wait for the gateway.
    return error


def _iterate_json_candidates(text: str) -> Iterator[str]:
    """Yield the substrings of `text` that may be the JSON output.

    A part of a larger value is never a candidate: a complete object inside truncated JSON could pass validation.
    """
    yield text
    if len(code_blocks := _CODE_FENCE.findall(text)) == 1:
        yield code_blocks[0]
    prefix, brace, remainder = text.partition("{")
    if brace and "[" not in prefix and "{" not in remainder.rpartition("}")[2]:
        yield brace + remainder[: remainder.rfind("}") + 1]


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError, RecursionError:
        return False
    return True


# Creating an SSL context takes longer than a request to the gateway.
_get_ssl_context = functools.cache(lambda: httpx.create_ssl_context(trust_env=False))


async def request_chat_completion(model: Model, engine: str | None, request: dict[str, Any]) -> dict[str, Any]:
    """Send one chat completion request to the gateway.

    Args:
        model: The gateway's URL and the call's credentials.
        engine: The engine name, or None for `model.name`.
        request: The request body without `model`.

    Returns:
        The assistant's message.

    Raises:
        Unavailable: The gateway is unreachable or returned an error status.
    """
    headers = model.headers | {"Authorization": f"Bearer {model.api_key}"}
    # The client has no timeout, because the attempt's deadline cancels the request.
    async with httpx.AsyncClient(
        base_url=model.base_url, headers=headers, timeout=None, verify=_get_ssl_context(), trust_env=False
    ) as client:
        try:
            response = await client.post("/chat/completions", json=request | {"model": engine or model.name})
        except httpx.TransportError as error:
            raise create_gateway_unavailable_error(model, error) from error
    if response.is_error:
        raise Unavailable(f"The gateway answered {response.status_code}: {response.text}")
    return dict(response.json()["choices"][0]["message"])
