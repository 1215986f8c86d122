"""The extension points of agents that `recibo.yaml` declares: drivers, hooks and memory providers."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from recibo.handlers import Context

Message = dict[str, Any]
"""A message or a tool definition in OpenAI's chat completions format. The gateway translates it for other providers."""


@dataclass(frozen=True)
class AgentTurn:
    """One request to an agent's engine.

    Attributes:
        agent: The name of the agent in `recibo.yaml`.
        input: The validated input of the task.
        prompt: The input, formatted as text for the engine.
        ctx: The context of the current attempt.
        messages: The conversation so far, starting with the system message.
        tools: The definitions of the tools that the engine may call.
        schema: The JSON Schema of the answer if the answer type is an object, otherwise None.
    """

    agent: str
    input: Any
    prompt: str
    ctx: Context
    messages: Sequence[Message] = ()
    tools: Sequence[Message] = ()
    schema: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        """The roles and contents of `messages` as one string, for an engine that accepts a single prompt."""
        nonempty_messages = [message for message in self.messages if message.get("content")]
        return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in nonempty_messages)


@dataclass(frozen=True)
class AgentEvent:
    """An event that `AgentHook.after_event` receives.

    Attributes:
        type: The kind of event.
        value: The engine's message for `reply`, the tool's message for `tool_result`, or the agent's output for
            `answer`.
    """

    type: Literal["reply", "tool_result", "answer"]
    value: Any


class AgentDriver(Protocol):
    """A custom engine, which generates an agent's replies."""

    async def reply(self, turn: AgentTurn) -> str | Message:
        """Generate the agent's next reply.

        Args:
            turn: The request. Read either `turn.messages` and `turn.tools`, or `turn.text`.

        Returns:
            The answer as text, or an assistant message, which may have `tool_calls`.

        Raises:
            Exception: Any exception fails the attempt, unless a hook's `on_error` returns an answer.
        """


class AgentHook(Protocol):
    """Callbacks that observe or modify an agent's turns.

    Each method is optional and may be async. Hooks run in the worker, and run again in each attempt.
    """

    def before_turn(self, turn: AgentTurn) -> AgentTurn | Awaitable[AgentTurn | None] | None:
        """Inspect or replace a request before the engine receives it.

        Args:
            turn: The request, as modified by the preceding hooks.

        Returns:
            The request to send instead of `turn`, or None to send `turn`.

        Raises:
            Exception: Any exception fails the attempt, unless a hook's `on_error` returns an answer.
        """

    def after_event(self, turn: AgentTurn, event: AgentEvent) -> object:
        """Observe a reply, a tool result or the final answer.

        Args:
            turn: The most recent request of this attempt.
            event: The event.

        Returns:
            Any value. The value is ignored, after it is awaited if it is awaitable.

        Raises:
            Exception: Any exception fails the attempt. For a `reply` or `tool_result` event, a hook's `on_error` can
                return an answer instead.
        """

    def on_error(self, turn: AgentTurn, error: Exception) -> Any:
        """Handle an error that is about to fail the attempt.

        Args:
            turn: The most recent request of this attempt.
            error: The exception that was raised.

        Returns:
            An answer to use instead of failing, or None to pass `error` to the next hook.

        Raises:
            Exception: Any exception fails the attempt, and the remaining hooks are skipped.
        """


class MemoryProvider(Protocol):
    """Custom storage for an agent's memory. Entries are scoped to `turn.agent` and `turn.ctx.conversation_id`."""

    async def context(self, turn: AgentTurn) -> Sequence[Message]:
        """Load the memory for a new task.

        Args:
            turn: The first request of the task, whose `messages` is still empty.

        Returns:
            The messages to insert between the system message and the task.

        Raises:
            Exception: Any exception fails the attempt, unless a hook's `on_error` returns an answer.
        """

    async def save(self, turn: AgentTurn, answer: str) -> None:
        """Store a completed task.

        If the attempt is retried, this method is called again with the same `turn.ctx.delegation_id`.

        Args:
            turn: The last request of the task. `turn.prompt` is the task's input as text.
            answer: The agent's output as text.

        Raises:
            Exception: Any exception fails the attempt.
        """
