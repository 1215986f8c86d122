"""Lists and calls the exposed flows and specialists as MCP tools, in the protocol's JSON format."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_core import to_json

from recibo.agents._contracts import IDEMPOTENCY_KEY_META_FIELD
from recibo_api.auth.access_control import list_visible_flows
from recibo_api.auth.roles import READER_ROLES, STARTER_ROLES, require_role
from recibo_api.exposure.models import ExecutionSnapshot, ExposedTarget
from recibo_api.exposure.target_service import ExposedTargetService, authorize_target_start, sanitize_error
from recibo_api.operations.execution_starter import RequestMetadata
from recibo_contracts import http
from recibo_contracts.calls.models import Principal
from recibo_contracts.errors import (
    Failure,
    Forbidden,
    FrozenModel,
    InvalidPayload,
    Unavailable,
    describe_error,
    sanitize_text,
)
from recibo_contracts.ids import CallId, ExecutionId, Label, get_execution_id
from recibo_platform.observability.tracing import TraceContext

RESULT_TOOL, ANSWER_TOOL, CANCEL_TOOL = "recibo_result", "recibo_answer", "recibo_cancel"


class Options(http.Body):
    recibo_conversation: Label | None = Field(None, description="The conversation_id of a conversation to continue.")
    recibo_key: Label | None = Field(None, description="A repeat with the same key starts nothing new.")


class ExecutionReference(http.Body, title="Which"):  # The title is part of the tool schemas that models receive.
    execution_id: ExecutionId


class Answer(http.Body):
    question_id: CallId
    answer: Any = Field(description="It must fit the question's answer_schema.")


class Result(FrozenModel):
    execution_id: str
    conversation_id: str
    status: Literal["working", "input_required", "needs_attention", "completed", "failed", "cancelled"]
    output: Any = None
    error: Failure | None = None
    questions: tuple[dict[str, Any], ...] = ()
    next_step: str | None = None


_BUILTIN_TOOLS: dict[str, tuple[str, type[http.Body], dict[str, bool]]] = {
    RESULT_TOOL: (
        "Wait for the result of an execution that another tool started.",
        ExecutionReference,
        {"readOnlyHint": True},
    ),
    ANSWER_TOOL: ("Answer an execution's question, and wait for its result. It can't approve anything.", Answer, {}),
    CANCEL_TOOL: ("Cancel an execution.", ExecutionReference, {"idempotentHint": True}),
}


class McpToolHandler:
    def __init__(self, target_service: ExposedTargetService, wait_seconds: float) -> None:
        self._target_service = target_service
        self._wait_seconds = wait_seconds

    async def list_tools(self, principal: Principal) -> dict[str, Any]:
        tools = [
            await self._describe_tool(target)
            for target in self._target_service.targets_by_name.values()
            if list_visible_flows(principal, [target.flow])
        ]
        builtin_tools = [
            {
                "name": name,
                "description": description,
                "inputSchema": arguments.model_json_schema(),
                "outputSchema": _build_result_schema(None),
                "annotations": annotations,
            }
            for name, (description, arguments, annotations) in _BUILTIN_TOOLS.items()
        ]
        return {"tools": tools + builtin_tools}

    async def _describe_tool(self, target: ExposedTarget) -> dict[str, Any]:
        input, output = await self._target_service.get_schemas(target)
        return {
            "name": target.name,
            "description": target.description,
            "inputSchema": _build_arguments_schema(input),
            "outputSchema": _build_result_schema(output),
        }

    def require_tool(self, name: str, principal: Principal) -> None:
        """Raise `NotFound` if there is no tool `name`."""
        if name not in _BUILTIN_TOOLS:
            self._target_service.get_target(name, principal)

    async def call_tool(
        self,
        name: str,
        arguments: dict[str, Any],
        meta: dict[str, Any],
        principal: Principal,
        headers: Mapping[str, str],
    ) -> dict[str, Any]:
        try:
            snapshot = await self._dispatch_tool(name, arguments, meta, principal, headers)
            if snapshot.is_readable_by(principal):
                snapshot = await self._target_service.wait_until_ended_or_blocked(snapshot, self._wait_seconds)
        except Exception as error:
            return {"content": [{"type": "text", "text": sanitize_text(str(sanitize_error(error)))}], "isError": True}
        result = _build_result(snapshot, principal)
        return {
            "content": [{"type": "text", "text": to_json(result).decode()}],
            "structuredContent": result,
            "isError": result["status"] in ("failed", "cancelled") and name != CANCEL_TOOL,
        }

    async def _dispatch_tool(
        self,
        name: str,
        arguments: dict[str, Any],
        meta: dict[str, Any],
        principal: Principal,
        headers: Mapping[str, str],
    ) -> ExecutionSnapshot:
        if name == RESULT_TOOL:
            require_role(principal, READER_ROLES)
            return await self._target_service.find_execution(
                _parse_arguments(ExecutionReference, arguments).execution_id, principal
            )
        if name == CANCEL_TOOL:
            return await self._target_service.cancel_execution(
                _parse_arguments(ExecutionReference, arguments).execution_id, principal
            )
        if name == ANSWER_TOOL:
            return await self._answer_question(_parse_arguments(Answer, arguments), principal)
        require_role(principal, STARTER_ROLES)
        target, input = self._target_service.get_target(name, principal), dict(arguments)
        authorize_target_start(target, principal)  # This precedes any error that describes the input schema.
        option_values = {option: input.pop(option, None) for option in Options.model_fields}
        options = _parse_arguments(
            Options, option_values | {"recibo_key": meta.get(IDEMPOTENCY_KEY_META_FIELD) or option_values["recibo_key"]}
        )
        schema, _ = await self._target_service.get_schemas(target)
        if schema is not None and not _is_flat_argument_object(schema):
            if input.keys() != {"input"}:
                raise InvalidPayload(f"'{name}' takes its input as the one argument `input`.")
            input = input["input"]
        trace = TraceContext.from_headers(
            {field: value for field, value in meta.items() if isinstance(value, str)}
        ) or TraceContext.from_headers(headers)
        body = {"input": input, "conversation_id": options.recibo_conversation}
        id = await self._target_service.start_execution(
            target, body, RequestMetadata(principal, options.recibo_key, trace)
        )
        try:
            return await self._target_service.find_execution(id, principal)
        except Unavailable as error:
            raise Unavailable(f"Execution {id} has started. Call {RESULT_TOOL} for it: {error}") from None

    async def _answer_question(self, arguments: Answer, principal: Principal) -> ExecutionSnapshot:
        snapshot = (
            await self._target_service.find_exposed_ancestor(get_execution_id(arguments.question_id), principal)
        ).redact_for_principal(principal)
        question = snapshot.get_open_question(arguments.question_id)
        if question.kind == "approval":
            # A tool's caller is usually a model that holds its user's token.
            raise Forbidden(f"An approval can't be given with a tool. A person gives it: recibo approve {question.id}")
        await self._target_service.answer_question(question.id, arguments.answer, principal)
        return await self._target_service.find_execution(snapshot.execution.execution_id, principal)


def _parse_arguments[M: http.Body](model: type[M], arguments: dict[str, Any]) -> M:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        raise InvalidPayload(f"The arguments are not valid: {describe_error(error)}") from None


def _build_result(snapshot: ExecutionSnapshot, principal: Principal) -> dict[str, Any]:
    execution, questions = snapshot.redact_for_principal(principal)
    result: dict[str, Any] = execution.model_dump(mode="json", include={"execution_id", "conversation_id", "status"})
    polling_instruction = (
        f"call {RESULT_TOOL} with this execution_id. Calling the first tool again would start a second execution."
    )
    if snapshot.has_ended:
        result |= {"error": execution.error.model_dump(mode="json")} if execution.error else {}
        return result | (
            {"output": execution.output} if snapshot.is_readable_by(principal) and not execution.error else {}
        )
    if snapshot.questions:
        steps = [
            f"Someone with the role {' or '.join(question.roles)} must "
            + (
                f"approve or reject {question.id}."
                if question.kind == "approval"
                else f"answer {question.id}, with {ANSWER_TOOL}."
            )
            for question in questions
        ]
        return result | {
            "status": "input_required",
            "questions": [question.model_dump(mode="json") for question in questions],
            "next_step": " ".join([*steps, f"After that, {polling_instruction}"]),
        }
    if execution.attention:
        return result | {
            "next_step": f"{execution.attention.message} After an operator has resolved this, {polling_instruction}"
        }
    return result | {
        "status": "working",
        "next_step": f"The execution is still running. To continue waiting, {polling_instruction}",
    }


def _is_flat_argument_object(schema: Any) -> bool:
    return schema.get("type") == "object" and not Options.model_fields.keys() & schema.get("properties", {}).keys()


def _build_arguments_schema(input: Any) -> dict[str, Any]:
    """Return the tool's schema. An object's fields are its arguments, and any other input is the argument `input`."""
    if input is None:
        input = {"type": "object"}
    elif not _is_flat_argument_object(input):
        input = _embed_schema({"type": "object", "required": ["input"], "additionalProperties": False}, "input", input)
    return {**input, "properties": input.get("properties", {}) | Options.model_json_schema()["properties"]}


def _build_result_schema(output: Any) -> dict[str, Any]:
    schema = Result.model_json_schema()
    schema["properties"]["error"] = schema.pop("$defs")["Failure"]
    return _embed_schema(schema, "output", output or {})


def _embed_schema(outer: dict[str, Any], field: str, inner: dict[str, Any]) -> dict[str, Any]:
    """Return `outer` with `inner` as the property `field`. `$defs` moves to the root, where references resolve."""
    definitions = {"$defs": inner["$defs"]} if "$defs" in inner else {}
    embedded = {keyword: value for keyword, value in inner.items() if keyword != "$defs"}
    return outer | definitions | {"properties": outer.get("properties", {}) | {field: embedded}}
