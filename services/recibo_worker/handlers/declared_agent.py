"""Runs an agent that `recibo.yaml` declares: its turns, tools, hooks and memory."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from recibo._internal.callbacks import await_if_needed
from recibo._internal.specialist_calls import mark_tool_call
from recibo.adapters.run import AdapterRun
from recibo.agents import AgentEvent, AgentTurn, MemoryProvider, Message
from recibo.agents._contracts import (
    ObjectLoader,
    ToolCall,
    TurnRequest,
    TurnResult,
    create_turn_capability,
    load_contract,
)
from recibo.agents._tools import build_tool_message
from recibo.contracts import Capability
from recibo.errors import InvalidOutput, NonRetryable
from recibo.handlers import Context, Specialist
from recibo_contracts.config.agents import AgentEntry
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import InvalidPayload, describe_error
from recibo_contracts.ids import compute_call_id, hash_parts, suggest_name
from recibo_contracts.serialization.codec import encode_as_text, reject_lossy_value
from recibo_contracts.serialization.exact_json import parse_json
from recibo_contracts.serialization.input_schemas import restore_digits
from recibo_worker.handlers.agent_drivers import create_driver
from recibo_worker.handlers.agent_memory import LedgerMemory
from recibo_worker.handlers.agent_tools import BoundTool, create_contract_tool, create_function_tool, create_mcp_tool
from recibo_worker.handlers.config_loading import load_object
from recibo_worker.handlers.mcp_server import McpServer

MAX_TOOL_CALLS_PER_TURN = 32
_HOOK_METHODS = ("before_turn", "after_event", "on_error")


class DeclaredAgent:
    """An agent's driver, hooks, memory and tools. The object has no per-task state, so all calls share it."""

    def __init__(
        self, workspace: Workspace, name: str, entry: AgentEntry, import_object: ObjectLoader, workspace_directory: Path
    ) -> None:
        config_path = ("specialists", name, "agent")
        self.entry = entry
        self.capability: Capability[Any, Any] = load_contract(workspace, name, config_path, import_object)
        self.driver = create_driver(
            entry, config_path, import_object, workspace_directory, bool(workspace.specialists[name].engines)
        )
        self.hooks = [
            load_object(import_object, path, (*config_path, "hooks"), _HOOK_METHODS, requires_all_methods=False)
            for path in entry.hooks
        ]
        self.memory: MemoryProvider | None = LedgerMemory(entry.memory.turns) if entry.memory else None
        if entry.memory and entry.memory.provider:
            self.memory = load_object(
                import_object, entry.memory.provider, (*config_path, "memory"), ["context", "save"]
            )
        self._tools = workspace.list_tools(name)
        self._servers: dict[str, McpServer] = {}
        self._bound_tools: dict[str, BoundTool] = {}
        for tool in self._tools:
            if tool.kind == "mcp":
                self._servers[tool.source] = McpServer(tool.source, workspace.mcp[tool.source], workspace_directory)
            elif tool.kind == "function":
                self._bound_tools[tool.name] = create_function_tool(tool, import_object(tool.source, tool.config_path))
            else:
                contract = load_contract(workspace, tool.source, tool.config_path, import_object)
                target_agent = workspace.workers[tool.source].agent
                self._bound_tools[tool.name] = create_contract_tool(
                    tool, contract, (target_agent.goal or target_agent.role) if target_agent else None
                )

    def as_specialist(self) -> Specialist[Any, Any]:
        """Return a handler that runs one turn per call if a tool goes through the ledger, or else a whole task."""
        if any(tool.uses_ledger for tool in self._tools):
            # The handler accepts any input, so that a direct call reaches the explanatory error in `_handle_turn`.
            return Specialist(self._handle_turn, create_turn_capability(self.capability, Any))
        return Specialist(self._handle_task, self.capability)

    async def get_available_tools(self, forbidden_tools: tuple[str, ...]) -> dict[str, BoundTool]:
        """Return the agent's tools by name, except for `forbidden_tools`."""
        return {
            tool.name: self._bound_tools.get(tool.name) or await create_mcp_tool(tool, self._servers[tool.source])
            for tool in self._tools
            if tool.name not in forbidden_tools
        }

    async def _handle_task(self, input: Any, ctx: Context) -> Any:
        attempt = AgentAttempt(self, AdapterRun(self.capability, input, ctx), TurnRequest(input=""))
        await attempt.run_turns(self.entry.max_turns)
        return attempt.output

    async def _handle_turn(self, raw_request: Any, ctx: Context) -> TurnResult:
        if ctx.delegation_id == compute_call_id(ctx.execution_id):
            raise NonRetryable(
                f"The agent '{self.capability.name}' has tools that go through the ledger, so only a flow can call it. "
                "Start a flow that delegates to it."
            )
        try:
            request = TurnRequest.model_validate(raw_request)
            input = self.capability.input.decode(request.input)
        except ValueError as error:
            advice = "Its caller and its worker must have the same recibo.yaml and the same types."
            raise NonRetryable(
                f"'{self.capability.name}' cannot decode its turn request: {describe_error(error)}. {advice}"
            ) from None
        attempt = AgentAttempt(self, AdapterRun(self.capability, input, ctx), request)
        await attempt.run_turns(1)
        if attempt.has_output:
            return TurnResult(output=self.capability.get_output_codec(input).encode(attempt.output).decode())
        new_messages = attempt.messages[len(request.messages) + len(request.results) :]
        return TurnResult(messages=tuple(new_messages), pending=tuple(attempt.pending_tool_calls))


class AgentAttempt:
    """The state of the turns of one task that one attempt runs."""

    def __init__(self, agent: DeclaredAgent, run: AdapterRun, request: TurnRequest) -> None:
        self.messages = [*request.messages, *request.results]
        self.pending_tool_calls: list[ToolCall] = []
        self.has_output = False
        self.output: Any = None
        self._agent = agent
        self._run = run
        self._request = request
        self._turn = AgentTurn(run.capability.name, run.input, run.text, run.ctx, schema=run.answers.object_schema)

    async def run_turns(self, turn_count: int) -> None:
        """Run up to `turn_count` turns. Set `output` and `has_output` if the agent answers."""
        await self._run.run_in_task(lambda run: run.spans.agent(None).around(lambda: self._run_and_record(turn_count)))

    async def _run_and_record(self, turn_count: int) -> None:
        try:
            if (answer := await self._request_answer(turn_count)) is None:
                return
            self.output = await self._run.answers.parse_or_repair(answer)
        except Exception as error:
            for hook in self._list_hook_methods("on_error"):
                if (answer := await await_if_needed(hook(self._turn, error))) is not None:
                    break
            else:
                raise
            self.output = await self._run.answers.parse_or_repair(answer)
        self.has_output = True
        await self._emit_event(AgentEvent("answer", self.output))
        if memory := self._agent.memory:
            await memory.save(
                self._turn, encode_as_text(self._run.capability.get_output_codec(self._run.input), self.output)
            )

    async def _request_answer(self, turn_count: int) -> str | None:
        """Return the engine's answer, or None if it still requests tools after `turn_count` turns."""
        self.messages = self.messages or await self._build_initial_messages()
        for result in self._request.results:
            await self._emit_event(AgentEvent("tool_result", result))
        available_tools = await self._agent.get_available_tools(self._request.withheld)
        for turn_number in range(self._request.number, self._request.number + turn_count):
            reply = await self._request_reply(available_tools)
            if not reply.get("tool_calls"):
                if not reply.get("content"):
                    raise InvalidOutput(f"The engine of '{self._turn.agent}' returned an empty answer.")
                return str(reply["content"])
            if turn_number >= self._agent.entry.max_turns:
                raise NonRetryable(f"'{self._turn.agent}' still requested tools after its `max_turns`, {turn_number}.")
            self.messages.append(reply)
            offered_names = available_tools.keys() & {tool["function"]["name"] for tool in self._turn.tools}
            for call_index, call in enumerate(reply["tool_calls"]):
                text = await self._handle_tool_call(
                    call, {name: available_tools[name] for name in offered_names}, call_index
                )
                if text is not None:
                    self.messages.append(result := build_tool_message(call["id"], text))
                    await self._emit_event(AgentEvent("tool_result", result))
        return None

    async def _build_initial_messages(self) -> list[Message]:
        entry, memory = self._agent.entry, self._agent.memory
        goal = entry.goal and f"Your goal: {entry.goal}"
        system_paragraphs = (f"Your role: {entry.role}", goal, entry.instructions, self._run.answers.instruction)
        return [
            {"role": "system", "content": "\n\n".join(filter(None, system_paragraphs))},
            *(await memory.context(self._turn) if memory else ()),
            {"role": "user", "content": self._turn.prompt},
        ]

    async def _request_reply(self, available_tools: dict[str, BoundTool]) -> Message:
        tools = tuple(bound_tool.definition for bound_tool in available_tools.values())
        self._turn = replace(self._turn, messages=tuple(self.messages), tools=tools)
        for hook in self._list_hook_methods("before_turn"):
            self._turn = await await_if_needed(hook(self._turn)) or self._turn
        driver_reply = await await_if_needed(self._agent.driver.reply(self._turn))
        # Provider-specific fields are preserved, because some providers require their reasoning to be sent back with
        # the tool results.
        fields = (
            {"content": driver_reply}
            if isinstance(driver_reply, str)
            else {key: value for key, value in driver_reply.items() if value}
        )
        reply: Message = {"role": "assistant", "content": None} | fields
        # A generated id becomes part of the next model request. The id must be deterministic, so that the request of a
        # retried attempt matches the gateway's journal.
        if calls := reply.get("tool_calls"):
            id_prefix = f"call_{hash_parts(self._run.ctx.delegation_id, str(len(self.messages)))[:20]}"
            reply["tool_calls"] = [
                call | {"id": call.get("id") or f"{id_prefix}_{index}"} for index, call in enumerate(calls)
            ]
        await self._emit_event(AgentEvent("reply", reply))
        return reply

    async def _handle_tool_call(
        self, call: Message, available_tools: dict[str, BoundTool], call_index: int
    ) -> str | None:
        """Return the tool result for the model, or None if the call was added to `pending_tool_calls`."""
        name = call["function"]["name"]
        if name not in available_tools:
            return f"Error: there is no tool '{name}'. {suggest_name(name, available_tools)}"
        if call_index >= MAX_TOOL_CALLS_PER_TURN:
            return f"Error: at most {MAX_TOOL_CALLS_PER_TURN} tools run in one turn. This one didn't."
        bound_tool = available_tools[name]
        try:
            arguments = restore_digits(
                _parse_tool_arguments(call["function"].get("arguments") or "{}"), bound_tool.schema
            )
            value = bound_tool.parse_arguments(arguments)
            if run := bound_tool.run:
                span = self._run.spans.tool(name, call["id"], arguments)
                with mark_tool_call(name, call["id"]):
                    text: str = await span.around(lambda: run(value, self._run.ctx))
                return text
        except NonRetryable:
            raise
        except Exception as error:
            return f"Error: {describe_error(error)}"
        # This span marks the handoff to the ledger. An MCP server's worker creates its own span.
        if bound_tool.tool.kind != "mcp":
            self._run.spans.tool(name, call["id"], arguments).end()
        self.pending_tool_calls.append(ToolCall(id=call["id"], name=name, arguments=arguments))
        return None

    def _list_hook_methods(self, name: str) -> list[Any]:
        return [getattr(hook, name) for hook in self._agent.hooks if hasattr(hook, name)]

    async def _emit_event(self, event: AgentEvent) -> None:
        for hook in self._list_hook_methods("after_event"):
            await await_if_needed(hook(self._turn, event))


def _parse_tool_arguments(raw_arguments: Any) -> dict[str, Any]:
    arguments = parse_json(raw_arguments, allow_inf_nan=True) if isinstance(raw_arguments, str) else raw_arguments
    if not isinstance(arguments, dict):
        raise InvalidPayload("A tool's arguments must be a JSON object.")
    reject_lossy_value(arguments, "The tool's input")
    return arguments
