"""The adapter that runs a LangGraph graph as a specialist, with a step limit and without checkpoints or interrupts."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphRecursionError, ParentCommand
from langgraph.graph import START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Command
from langsmith import tracing_context
from pydantic import BaseModel

from recibo._internal.span_attributes import TOOL_ERROR
from recibo.adapters._tracing import ActiveSpan
from recibo.adapters.run import AdapterRun, create_factory_type_error, intercept_methods
from recibo.errors import NonRetryable
from recibo.handlers import Context
from recibo.langchain._sync_middleware import enable_sync_middleware
from recibo_contracts.errors import UsageError

Graph = Pregel[Any, Any, Any, Any]
OUTPUT_STATE_KEYS = ("output", "structured_response")
_NODE_TAG_PREFIX = "graph:step:"
"""LangGraph tags the run of each node with this prefix and the step number."""


async def run_graph_attempt(run: AdapterRun, factory: Callable[[Context], object], max_steps: int) -> object:
    """Run a copy of the graph that `factory` returns, for at most `max_steps` steps.

    Returns:
        The output in the graph's final state, for the output parser.

    Raises:
        UsageError: `factory` returned another type, or the graph's state has no key for the input.
        NonRetryable: The graph exceeded `max_steps` or called `interrupt`.
    """
    # The factory runs inside the span, so that the trace headers in `ctx.model` have that span as their parent.
    return await run.spans.agent(None).around(
        lambda: _invoke_graph(run, _copy_without_retries_or_checkpoints(factory(run.ctx)), max_steps)
    )


def _copy_without_retries_or_checkpoints(template: object) -> Graph:
    graph = template.compile() if isinstance(template, StateGraph) else template
    if not isinstance(graph, Pregel):
        raise create_factory_type_error(template, "a LangGraph graph")
    nodes = {name: node.copy({"retry_policy": None}) for name, node in graph.nodes.items()}
    return graph.copy({"nodes": nodes, "retry_policy": (), "checkpointer": None})


async def _invoke_graph(run: AdapterRun, graph: Graph, max_steps: int) -> object:
    config: RunnableConfig = {
        "recursion_limit": max_steps,
        "callbacks": [_RunCallbackHandler(run)],
        "configurable": {"thread_id": run.ctx.conversation_id},
    }
    try:
        with tracing_context(enabled=False):
            enable_sync_middleware()
            state = await graph.ainvoke(_build_initial_state(run, graph), config)
    except GraphRecursionError:
        raise NonRetryable(
            f"The graph did not finish after {max_steps} steps. Raise `max_steps` if it needs more."
        ) from None
    if not isinstance(state, Mapping):
        return state
    if state.get("__interrupt__"):
        raise NonRetryable(
            "The graph called `interrupt`, which a specialist cannot resume. Call `ask` in the node instead."
        )
    return _extract_output(run, state)


def _build_initial_state(run: AdapterRun, graph: Graph) -> object:
    value, channels = run.input, graph.channels
    if not hasattr(graph, "builder"):  # An @entrypoint takes the value itself.
        return value
    fields: Mapping[str, Any] = value if isinstance(value, Mapping) else {}
    if isinstance(value, BaseModel):
        fields = dict(value)
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    state = {key: field_value for key, field_value in ({"input": value} | dict(fields)).items() if key in channels}
    if state:
        return state
    if "messages" in channels:
        return {"messages": [{"role": "user", "content": f"{run.text}\n\n{run.answers.instruction}".strip()}]}
    raise UsageError(
        "The graph's state has no key for the input. Add the input's fields, `input` or `messages` to the state."
    )


def _extract_output(run: AdapterRun, state: Mapping[str, Any]) -> object:
    schema = run.answers.schema
    fields = {key: state[key] for key in schema.get("properties", ()) if key in state}
    for key in OUTPUT_STATE_KEYS:
        if key in state and key not in fields:
            return state[key]
    messages: list[BaseMessage] = convert_to_messages(state.get("messages") or ())
    has_required_fields = fields and fields.keys() >= set(schema.get("required", ()))
    if not has_required_fields and messages and messages[-1].type == "ai":
        return str(messages[-1].text)
    return fields if "properties" in schema else dict(state)


# The orchestrator replaces `run` and `arun`, and shares a process with specialists in the test kit.
@intercept_methods(BaseTool, "invoke", "ainvoke")
def _invoke_tool(run: AdapterRun, method: Any, tool: BaseTool, /, input: Any, *args: Any, **options: Any) -> Any:
    """Attribute a tool's effects to the model's tool call. A callback cannot, because it has another context."""
    if not (isinstance(input, dict) and input.get("type") == "tool_call"):
        return method(input, *args, **options)
    return run.tool_calls.call_marked(tool.name, input.get("id"), lambda: method(input, *args, **options))


class _RunCallbackHandler(BaseCallbackHandler):
    """Stops the graph when the attempt has ended, and records a span for each node and each tool call."""

    raise_error = True
    run_inline = True

    def __init__(self, run: AdapterRun) -> None:
        self._run = run
        self._spans: dict[UUID | None, ActiveSpan] = {}
        self._innermost_spans: dict[UUID | None, ActiveSpan | None] = {}
        """By run id, the run's own span, or else the span of its nearest ancestor that has one."""

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self._run.check()

    on_llm_start = on_chat_model_start

    def on_chain_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any) -> None:
        self._run.check()
        span, name = self._innermost_spans.get(parent_run_id), details.get("name") or START
        if name != START and any(tag.startswith(_NODE_TAG_PREFIX) for tag in details.get("tags") or ()):
            span = self._spans[run_id] = self._run.spans.node(name, parent=span)
        self._innermost_spans[run_id] = span

    def on_tool_start(
        self, serialized: dict[str, Any], *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **details: Any
    ) -> None:
        self._run.check()
        parent = self._innermost_spans.get(parent_run_id)
        span = self._run.spans.tool(
            serialized["name"], details.get("tool_call_id"), details.get("inputs"), parent=parent
        )
        self._spans[run_id] = self._innermost_spans[run_id] = span

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._end_span(run_id, None)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if isinstance(output, ToolMessage) and isinstance(output.content, str):
            output.content = self._run.tool_calls.add_reuse_notice(output.tool_call_id, output.content)
        is_failure = getattr(output, "status", None) == "error"
        if not (is_failure or isinstance(output, Command)):
            self._spans[run_id].capture_content(result=getattr(output, "content", output))
        self._end_span(run_id, TOOL_ERROR if is_failure else None)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if not isinstance(error, ParentCommand) and (span := self._spans.pop(run_id, None)):
            span.end_with_exception(error)
        self._end_span(run_id, None)

    on_chain_error = on_tool_error

    def _end_span(self, run_id: UUID, error: str | None) -> None:
        self._innermost_spans.pop(run_id, None)
        if span := self._spans.pop(run_id, None):
            span.end(error)
