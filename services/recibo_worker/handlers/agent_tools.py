"""Binds the tools of a declared agent: their definitions for the model, argument parsing and execution."""

import asyncio
import inspect
import json
from annotationlib import ForwardRef
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import jsonschema_rs
from pydantic import ConfigDict, PydanticUserError, with_config

from recibo._internal.callbacks import await_if_needed
from recibo.agents import Message
from recibo.agents._tools import (
    ToolArguments,
    decode_tool_input,
    describe_contract_tool,
    reject_unknown_arguments,
)
from recibo.contracts import Contract
from recibo.handlers import Context, EffectHandler, Specialist
from recibo_contracts.config.agents import AgentTool
from recibo_contracts.config.base import ConfigError
from recibo_contracts.errors import InvalidPayload, SetupError, describe_error, prefix_with_path
from recibo_contracts.serialization.codec import Codec, encode_for_display
from recibo_contracts.serialization.input_schemas import restore_digits
from recibo_contracts.serialization.type_hints import (
    UNDEFINED_NAME_ADVICE,
    create_typed_dict,
    find_undefined_names,
    get_hints,
    get_signature,
)
from recibo_worker.handlers.mcp_server import McpServer


@dataclass(frozen=True)
class BoundTool:
    """A declared tool with its schema, its argument parser and, if it runs in the worker, its implementation."""

    tool: AgentTool
    description: str
    schema: dict[str, Any]
    parse_arguments: Callable[[ToolArguments], Any]
    """Validates and converts the model's arguments. Raises `InvalidPayload` if they are invalid."""
    run: Callable[[Any, Context], Awaitable[str]] | None = None
    """Runs the tool with the result of `parse_arguments`. None for a tool that goes through the ledger."""

    @property
    def definition(self) -> Message:
        description = self.tool.description or self.description
        function = {"name": self.tool.name, "description": description, "parameters": self.schema}
        return {"type": "function", "function": function}


def create_function_tool(tool: AgentTool, function: Any) -> BoundTool:
    """Bind a Python function as a tool that runs in the worker.

    Any parameter that is annotated with `Context` receives the attempt's context and is hidden from the model.

    Raises:
        ConfigError: `function` is a handler, or its signature cannot be converted to a JSON Schema.
    """
    if isinstance(function, EffectHandler | Specialist):
        raise ConfigError(
            tool.config_path, f"'{tool.source}' is a handler, so name it as an `effect` or a `capability`"
        )
    try:
        parameters = get_signature(function).parameters
        if any(
            parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            for parameter in parameters.values()
        ):
            raise TypeError("positional-only parameters, *args and **kwargs are not supported")
        annotations = get_hints(function)
        fields = {name: annotations.get(name, Any) for name in parameters if not _is_context(annotations.get(name))}
        for name, annotation in fields.items():
            if undefined_names := find_undefined_names(annotation):
                raise TypeError(f"`{name}` has the undefined type '{undefined_names[0]}'. {UNDEFINED_NAME_ADVICE}")
        required_names = {name for name in fields if parameters[name].default is inspect.Parameter.empty}
        arguments_type = with_config(ConfigDict(extra="forbid"))(create_typed_dict("Arguments", fields, required_names))
        codec: Codec[ToolArguments] = Codec(arguments_type, f"The input of '{tool.name}'")
        codec.resolve_type()
    except (TypeError, ValueError, ImportError, PydanticUserError, SetupError) as error:
        raise ConfigError(
            tool.config_path, f"'{tool.source}' cannot be used as a tool: {describe_error(error)}"
        ) from None

    async def run_function(arguments: ToolArguments, ctx: Context) -> str:
        keyword_arguments = arguments | dict.fromkeys(parameters.keys() - fields.keys(), ctx)
        result = (
            function(**keyword_arguments)
            if inspect.iscoroutinefunction(function)
            else await asyncio.to_thread(function, **keyword_arguments)
        )
        result = await await_if_needed(result)
        return result if isinstance(result, str) else encode_for_display(result).decode()

    schema = json.loads(codec.validation_schema.text)

    def parse_arguments(arguments: ToolArguments) -> ToolArguments:
        codec.reject_unknown_fields(arguments)
        return codec.decode_value(arguments)

    return BoundTool(tool, inspect.getdoc(function) or "", schema, parse_arguments, run_function)


def _is_context(annotation: Any) -> bool:
    """Return whether `annotation` is `Context`, which the tool's module may import only under `TYPE_CHECKING`."""
    return annotation is Context or (
        isinstance(annotation, ForwardRef) and annotation.__forward_arg__ in ("Context", "recibo.Context")
    )


def create_contract_tool(tool: AgentTool, contract: Contract[Any, Any], description: str | None) -> BoundTool:
    """Bind a capability or an effect as a tool that goes through the ledger."""

    def parse_arguments(arguments: ToolArguments) -> Any:
        reject_unknown_arguments(contract, arguments)
        return decode_tool_input(contract, arguments)

    return BoundTool(tool, *describe_contract_tool(contract, description), parse_arguments)


async def create_mcp_tool(tool: AgentTool, server: McpServer) -> BoundTool:
    """Bind a tool of an MCP server, using the description and the schema that `server` lists."""
    description, schema = await server.describe_tool(tool.mcp_tool_name)

    def parse_arguments(arguments: ToolArguments) -> ToolArguments:
        """Validate locally, because a server's error for invalid arguments would leave an effect in doubt."""
        validation_error, arguments = None, dict(restore_digits(arguments, schema))
        # If the schema is unusable, validation is left to the server.
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            validation_error = next(
                jsonschema_rs.validator_for(schema, retriever=_reject_remote_reference).iter_errors(arguments), None
            )
        if validation_error:
            raise InvalidPayload(
                f"The input of '{tool.name}' is not valid: "
                f"{prefix_with_path(validation_error.instance_path, validation_error.message)}"
            )
        return arguments

    run = None if tool.uses_ledger else lambda arguments, ctx: server.call_tool(tool.mcp_tool_name, arguments)
    return BoundTool(tool, description, schema, parse_arguments, run)


def _reject_remote_reference(uri: str) -> NoReturn:
    raise ValueError("A tool's schema may not refer to another document.")
