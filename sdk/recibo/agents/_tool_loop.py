"""The tool loop of an agent whose tools go through the ledger. The loop runs in the graph task that delegated.

Each turn and each tool call is a recorded call, so a replayed task follows the same path without a model request.
"""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from recibo._internal.durable_calls import delegate, send_delegation, send_effect
from recibo._internal.runtime_protocol import requested_by_model
from recibo.agents import Message
from recibo.agents._contracts import McpCall, ToolCall, TurnRequest, create_turn_capability
from recibo.agents._tools import build_tool_message, decode_tool_input, format_effect_result
from recibo.contracts import Capability, Effect
from recibo.errors import CallFailed
from recibo.policies import CallRules, active_rules, current_time_limit, effects_allowed, governed
from recibo_contracts.config.agents import AgentTool
from recibo_contracts.errors import Failure, InvalidPayload
from recibo_contracts.serialization.codec import encode_as_text

_applied_effect_lists: ContextVar[tuple[list[tuple[str, str]], ...]] = ContextVar("recibo.applied", default=())
"""The name and the call id of each applied effect, in one list for each task: the current agent's and its callers'."""


class ToolLoop:
    """Runs an agent's task by alternating between the agent's turns and the tool calls that they request."""

    def __init__(self, tools: Sequence[tuple[AgentTool, Any]], rules: CallRules, max_turns: int) -> None:
        """Create the loop. `tools` pairs each tool with its contract, and `rules` applies to the tool calls."""
        self._tools = {tool.name: (tool, contract) for tool, contract in tools}
        self._rules = rules
        self._max_turns = max_turns

    async def __call__(self, capability: Capability[Any, Any], input: Any) -> Any:
        applied_effects: list[tuple[str, str]] = []
        try:
            with _applied_effect_lists.set((*_applied_effect_lists.get(), applied_effects)):
                return await self._run_turns(capability, capability.input.validate(input))
        except CallFailed as error:
            if not applied_effects:
                raise
            # The caller may be a model, which would retry after a failure that does not list the applied effects.
            names = ", ".join(dict.fromkeys(name for name, _ in applied_effects))
            fields = {
                "message": f"It had already applied: {names}. {error.message}",
                "applied_effects": tuple(dict.fromkeys((*applied_effects, *error.applied_effects))),
            }
            raise type(error)(error.name, error.call_id, error.error.model_copy(update=fields)) from None

    async def _run_turns(self, capability: Capability[Any, Any], input: Any) -> Any:
        encoded_input, turn_capability, forbidden_tools = (
            capability.input.encode(input).decode(),
            create_turn_capability(capability),
            self._list_forbidden_tools(),
        )
        messages: tuple[Message, ...] = ()
        results: tuple[Message, ...] = ()
        rules = active_rules.get()
        # An approval covers the whole task, whose input the first turn shows, so later turns need no approval.
        rules_without_approval = replace(
            rules, policies=tuple(replace(policy, approval=None) for policy in rules.policies)
        )
        for turn_number in range(1, self._max_turns + 1):
            request = TurnRequest(
                input=encoded_input, messages=messages, results=results, number=turn_number, withheld=forbidden_tools
            )
            # The plan's timeout may have expired during the previous turn's effects.
            async with _guard_time_limit():
                pass
            with active_rules.set(rules if turn_number == 1 else rules_without_approval):
                turn_result = await send_delegation(turn_capability, request)
            if turn_result.output is not None:
                try:
                    return capability.get_output_codec(input).decode(turn_result.output)
                except InvalidPayload as error:
                    raise CallFailed(
                        turn_capability.name, "", Failure(category="invalid_output", message=str(error))
                    ) from None
            messages += (*results, *turn_result.messages)
            with governed(interceptors=self._rules.interceptors, policies=self._rules.policies):
                results = tuple(
                    [
                        build_tool_message(call.id, await self._run_tool_call(call, forbidden_tools))
                        for call in turn_result.pending
                    ]
                )
        message = f"It gave no answer within its `max_turns`, {self._max_turns}."
        raise CallFailed(turn_capability.name, "", Failure(category="limit", message=message))

    def _list_forbidden_tools(self) -> tuple[str, ...]:
        allowlists = [
            policy.allow for policy in (active_rules.get() + self._rules).policies if policy.allow is not None
        ]
        return tuple(
            name
            for name, (tool, contract) in self._tools.items()
            if any(tool.source not in allowlist for allowlist in allowlists)
            or (isinstance(contract, Effect) and not effects_allowed.get())
        )

    async def _run_tool_call(self, call: ToolCall, forbidden_tools: tuple[str, ...]) -> str:
        # The caller enforces the tool list, because a worker must not decide what its own agent may call.
        if call.name not in self._tools or call.name in forbidden_tools:
            return f"Error: there is no tool '{call.name}'."
        tool, contract = self._tools[call.name]
        try:
            if tool.kind == "mcp":
                input = McpCall(tool=tool.mcp_tool_name, arguments=call.arguments, tool_call_id=call.id)
            else:
                input = decode_tool_input(contract, call.arguments)
            if isinstance(contract, Effect):
                return await _perform_effect(contract, input)
            with requested_by_model.set(True):
                return encode_as_text(contract.get_output_codec(input), await delegate(contract, input))
        except (CallFailed, InvalidPayload) as error:
            if isinstance(error, CallFailed):
                _record_applied_effects(error.applied_effects)
            return f"Error: {error}"


def _record_applied_effects(effects: Sequence[tuple[str, str]]) -> None:
    for applied_effects in _applied_effect_lists.get():
        applied_effects.extend(effects)


async def _perform_effect(effect: Effect[Any, Any], input: Any) -> str:
    async with _guard_time_limit():
        with requested_by_model.set(True):
            applied, call_id = await send_effect(effect, input, with_input=True)
    _record_applied_effects([(effect.name, call_id)])
    return format_effect_result(effect, input, applied)


def _guard_time_limit() -> AbstractAsyncContextManager[None]:
    """Return a context manager that prevents the plan's timeout from interrupting the block.

    If the timeout has already expired, entering the block waits until the task is cancelled. Otherwise the plan keeps
    running until the block exits.
    """
    time_limit = current_time_limit.get()
    return time_limit.effect_lock if time_limit else nullcontext()
