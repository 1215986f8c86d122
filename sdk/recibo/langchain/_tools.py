"""Effects and capabilities as LangChain tools. The graph's task makes each call, so the call is recorded."""

from collections.abc import Callable
from typing import Any

from langchain_core.tools import BaseTool, ToolException
from pydantic import PrivateAttr

from recibo._internal.durable_calls import delegate
from recibo._internal.sync_bridge import blocking
from recibo.agents._contract_tools import ContractTool, create_effect_tool
from recibo.contracts import Capability, Effect
from recibo_contracts.errors import UsageError
from recibo_contracts.serialization.codec import encode_as_text


def effect_tool[In](
    effect: Effect[In, Any],
    *,
    name: str | None = None,
    description: str | None = None,
    key: Callable[[In], str] | None = None,
    undo: Effect[Any, Any] | None = None,
    evidence: Callable[[In], Any] | None = None,
) -> BaseTool:
    """Create a LangChain tool that performs an effect.

    A second call with the same input in one execution gets the first result, unless `effect` is repeatable.

    Args:
        effect: The effect to perform.
        name: The tool's name. The default is the contract's name.
        description: The description that the model receives. The default is derived from the contract.
        key: A function that computes a business key from the input, which extends deduplication to all executions.
        undo: The compensating effect, as in `perform`.
        evidence: A function that computes the `evidence` of `perform` from the input.

    Returns:
        The tool. It reports invalid arguments and failed calls to the model as error messages.

    Raises:
        UsageError: `effect` is not an `Effect`, `key` or `evidence` is not callable, or `name` is invalid.
    """
    if not isinstance(effect, Effect):
        raise UsageError(f"effect_tool takes an Effect, not {effect!r}. For a Capability, use capability_tool.")
    return _ContractTool.from_tool(create_effect_tool(effect, name, description, key, undo, evidence))


def capability_tool[In](
    capability: Capability[In, Any], *, name: str | None = None, description: str | None = None
) -> BaseTool:
    """Create a LangChain tool that delegates to a capability's specialist.

    Args:
        capability: The capability to call.
        name: The tool's name. The default is the contract's name.
        description: The description that the model receives. The default is derived from the contract.

    Returns:
        The tool. It reports invalid arguments and failed calls to the model as error messages.

    Raises:
        UsageError: `capability` is not a `Capability`, or `name` is invalid.
    """
    if not isinstance(capability, Capability):
        raise UsageError(f"capability_tool takes a Capability, not {capability!r}. For an Effect, use effect_tool.")

    async def run(input: In) -> str:
        return encode_as_text(capability.get_output_codec(input), await delegate(capability, input))

    return _ContractTool.from_tool(ContractTool(capability, run, name, description))


class _ContractTool(BaseTool):
    _contract_tool: ContractTool = PrivateAttr()

    @classmethod
    def from_tool(cls, source: ContractTool) -> BaseTool:
        tool = cls(name=source.name, description=source.description, args_schema=source.schema, handle_tool_error=True)
        tool._contract_tool = source
        return tool

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Pass the arguments as one dict, because a field may have the name of a parameter, such as `self`."""
        return (tool_input if isinstance(tool_input, dict) else {"input": tool_input},), {}

    def _run(self, arguments: dict[str, Any]) -> str:
        return blocking(self._arun(arguments))

    # Do not rename this method or its class: its qualified name is hashed into the caller path of recorded values.
    async def _arun(self, arguments: dict[str, Any]) -> str:
        result = await self._contract_tool.invoke(arguments)
        if result.is_error:
            raise ToolException(result.text)
        return result.text
