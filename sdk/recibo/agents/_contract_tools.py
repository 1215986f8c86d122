"""A contract as a model's tool, independent of any framework. Each framework's tool class wraps a `ContractTool`."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from recibo._internal.durable_calls import perform
from recibo._internal.runtime_protocol import current_runtime, requested_by_model
from recibo.agents._tools import (
    MAX_TOOL_RESULT_CHARS,
    ToolArguments,
    decode_tool_input,
    describe_contract_tool,
    format_effect_result,
    get_input_value,
    reject_unknown_arguments,
)
from recibo.contracts import Contract, Effect
from recibo.errors import CallFailed
from recibo_contracts.errors import InvalidPayload, LimitExceeded, UsageError
from recibo_contracts.serialization.codec import truncate_text

_TOOL_NAME_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The text that a model receives for a tool call."""

    text: str
    is_error: bool = False


class ContractTool:
    """A tool that validates a model's arguments as the input of `contract`, and passes that input to `call`.

    Raises:
        UsageError: `name` is not a valid tool name.
    """

    def __init__(
        self,
        contract: Contract[Any, Any],
        call: Callable[[Any], Awaitable[str]],
        name: str | None,
        description: str | None,
    ) -> None:
        if name is not None and not _TOOL_NAME_PATTERN.fullmatch(name):
            raise UsageError(f"{name!r} can't be a tool's name. Use 1 to 64 letters, digits, '-' or '_'.")
        self._contract = contract
        self._call_contract = call
        self.name = name or contract.name
        description, self.schema = describe_contract_tool(contract, description)
        self.description = description or self.name

    async def invoke(self, arguments: ToolArguments) -> ToolResult:
        """Make the call. Invalid arguments and a failed call are error results, and any other exception propagates."""
        try:
            input = self._decode_arguments(arguments)
        except (InvalidPayload, LimitExceeded) as error:
            return ToolResult(f"Error: {error}", is_error=True)
        try:
            return ToolResult(truncate_text(await self._call_contract(input), MAX_TOOL_RESULT_CHARS))
        except CallFailed as error:
            if (text := describe_failed_call(error)) is None:
                raise
            return ToolResult(text, is_error=True)

    def _decode_arguments(self, arguments: ToolArguments) -> Any:
        input = decode_tool_input(self._contract, arguments)
        self._contract.input.encode(input)
        if (runtime := current_runtime.get()) is None or not runtime.is_replaying_format_1():
            reject_unknown_arguments(self._contract, arguments)
            # The framework has parsed the arguments' numbers as floats, and has discarded their text.
            self._contract.input.reject_rounded_decimals(get_input_value(self._contract, arguments))
        return input


def describe_failed_call(error: BaseException) -> str | None:
    """Return the tool result for `error` if it is a failed call that a model may react to, and otherwise None."""
    return f"Error: {error}" if isinstance(error, CallFailed) and error.category != "cancelled" else None


def create_effect_tool[In](
    effect: Effect[In, Any],
    name: str | None,
    description: str | None,
    key: Callable[[In], str] | None,
    undo: Effect[Any, Any] | None,
    evidence: Callable[[In], Any] | None = None,
) -> ContractTool:
    """Create the tool that performs `effect`. The arguments and errors are those of `effect_tool`."""
    if not isinstance(effect, Effect):
        raise UsageError(f"An effect tool takes an Effect, not {effect!r}.")
    if key is not None and not callable(key):
        raise UsageError("`key` takes a function of the input, as in key=lambda refund: f'refund:{refund.order}'.")
    if evidence is not None and not callable(evidence):
        raise UsageError("`evidence` takes a function of the input, as in evidence=lambda refund: refund.order.")

    async def perform_effect(input: In) -> str:
        with requested_by_model.set(True):
            applied = await perform(
                effect,
                input,
                key=key(input) if key else None,
                undo=undo,
                evidence=evidence(input) if evidence else None,
                with_input=True,
            )
        return format_effect_result(effect, input, applied)

    return ContractTool(effect, perform_effect, name, description)
