"""A contract's tool as an Agno Toolkit."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agno.models.base import Model
from agno.models.message import Message
from agno.tools import Toolkit
from agno.tools.function import Function, FunctionCall

from recibo._internal.sync_bridge import blocking
from recibo.adapters.run import AdapterRun, intercept_methods
from recibo.agents._contract_tools import ContractTool

_EXACT_ARGUMENTS_ATTRIBUTE = "recibo_exact_arguments"


def create_agno_tool(tool: ContractTool) -> Toolkit:
    """Wrap `tool` in a Toolkit, which is the only Agno tool type with one function for `run` and one for `arun`."""

    async def invoke_async(**arguments: Any) -> str:
        return (await tool.invoke(arguments)).text

    def invoke_sync(**arguments: Any) -> str:
        return blocking(invoke_async(**arguments))

    def create_function(entrypoint: Callable[..., Any]) -> Function:
        setattr(entrypoint, _EXACT_ARGUMENTS_ATTRIBUTE, True)
        return Function(
            name=tool.name,
            description=tool.description,
            parameters=tool.schema,
            entrypoint=entrypoint,
            skip_entrypoint_processing=True,
            strict=False,
        )

    toolkit = Toolkit(name=tool.name)
    toolkit.functions[tool.name] = create_function(invoke_sync)
    toolkit.async_functions[tool.name] = create_function(invoke_async)
    return toolkit


@intercept_methods(Model, "get_function_calls_to_run")
def _restore_exact_arguments(
    run: AdapterRun, method: Callable[..., Any], model: Model, assistant_message: Message, *args: Any, **options: Any
) -> list[FunctionCall]:
    """Undo Agno's conversion of the strings "none", "null", "true" and "false", which changes an effect's input."""
    calls: list[FunctionCall] = method(assistant_message, *args, **options)
    tool_calls = {tool_call.get("id"): tool_call for tool_call in assistant_message.tool_calls or ()}
    for call in calls:
        if call.arguments and hasattr(call.function.entrypoint, _EXACT_ARGUMENTS_ATTRIBUTE):
            with suppress(ValueError):  # Agno also accepts a Python literal.
                call.arguments = json.loads(tool_calls[call.call_id]["function"]["arguments"])
    return calls
