"""Agent, node and tool spans. They contain a tool's arguments and result only if content capture is enabled."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from recibo._internal.span_attributes import (
    TOOL_ERROR,
    SpanDescription,
    capture_tool_content,
    describe_node_span,
    describe_tool_span,
)
from recibo.handlers import Context

_AGENT_ID_KEY = context.create_key("recibo_agent")
_END_OF_STREAM = object()
_tracer = trace.get_tracer("recibo")

type FailurePredicate = Callable[[Any], object]


class ActiveSpan:
    """A span that has started. End it with `around` or `end`.

    Args:
        name: The span name.
        attributes: The span attributes, which must include `agent_id`.
        parent: The parent span. The default is the current span.
    """

    def __init__(self, name: str, attributes: dict[str, str], parent: ActiveSpan | None = None) -> None:
        self._span = _tracer.start_span(name, parent._context if parent else None, attributes=attributes)
        self._is_tool = "gen_ai.tool.name" in attributes
        self._context: context.Context = context.set_value(
            _AGENT_ID_KEY, attributes["agent_id"], trace.set_span_in_context(self._span)
        )

    def capture_content(self, arguments: Any = None, result: Any = None) -> None:
        """Add a tool's `arguments` or `result` to its span, if the span is exported and content capture is enabled."""
        if self._is_tool and self._span.is_recording():
            self._span.set_attributes(capture_tool_content(arguments, result))

    def end(self, error: str | None = None) -> None:
        """End the span.

        Args:
            error: The span's `error.type`, or None if the operation succeeded.
        """
        if error:
            self._span.set_status(trace.StatusCode.ERROR, error)
            self._span.set_attribute("error.type", error)
        self._span.end()

    def end_with_exception(self, error: BaseException) -> None:
        """End the span after its operation raised `error`.

        A cancellation is not a failure, because it is also how a specialist is suspended.
        """
        failure = error if isinstance(error, Exception) else error.__cause__
        if isinstance(failure, Exception):
            self.end(type(failure).__name__)
        else:
            self._span.set_attribute("outcome", "interrupted")
            self.end()

    def around(
        self,
        function: Callable[[], Any],
        is_failure: FailurePredicate = lambda result: False,
        get_tool_result: Callable[[Any], object] = lambda result: result,
    ) -> Any:
        """Call `function` inside the span, and then end the span. An exception marks the span as failed and propagates.

        Args:
            function: The operation. If it returns a coroutine or a generator, the span ends when that finishes.
            is_failure: Tests the result, for frameworks that return errors instead of raising them.
            get_tool_result: Extracts the tool's own result, for frameworks that wrap it.

        Returns:
            The result of `function`. A coroutine or a generator is wrapped in another of the same kind.
        """
        with self._activate_span():
            result = function()
        if inspect.iscoroutine(result):
            return self._trace_awaitable(result, is_failure, get_tool_result)
        if inspect.isasyncgen(result):
            return self._trace_async_generator(result)
        if inspect.isgenerator(result):
            return self._trace_generator(result)
        if is_failure(result):
            self.end(TOOL_ERROR if self._is_tool else "failed")
        else:
            self.capture_content(result=get_tool_result(result))
            self.end()
        return result

    @contextmanager
    def _activate_span(self) -> Iterator[None]:
        token = context.attach(self._context)
        try:
            yield
        except BaseException as error:
            self.end_with_exception(error)
            raise
        finally:
            context.detach(token)

    async def _trace_awaitable(
        self, awaitable: Awaitable[Any], is_failure: FailurePredicate, get_tool_result: Callable[[Any], object]
    ) -> Any:
        with self._activate_span():
            result = await awaitable
        return self.around(lambda: result, is_failure, get_tool_result)

    # The span is active only while a generator produces an item, so that the consumer's code runs outside it.
    async def _trace_async_generator(self, stream: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any]:
        async with aclosing(stream):
            while True:
                with self._activate_span():
                    item = await anext(stream, _END_OF_STREAM)
                if item is _END_OF_STREAM:
                    break
                try:
                    yield item
                except GeneratorExit:
                    break
        self.end()

    def _trace_generator(self, stream: Generator[Any, Any, Any]) -> Generator[Any]:
        with closing(stream):
            while True:
                with self._activate_span():
                    item = next(stream, _END_OF_STREAM)
                if item is _END_OF_STREAM:
                    break
                try:
                    yield item
                except GeneratorExit:
                    break
        self.end()


class SpanFactory:
    """Starts spans that follow OpenTelemetry's conventions for generative AI. Adapters reach it as `run.spans`.

    The gateway adds the spans of model requests.

    Args:
        capability_name: The default agent name.
        ctx: The handler's context, whose ids become attributes of every span.
    """

    def __init__(self, capability_name: str, ctx: Context) -> None:
        self._capability_name = capability_name
        self._id_attributes = {
            "conversation_id": ctx.conversation_id,
            "gen_ai.conversation.id": ctx.conversation_id,
            "execution_id": ctx.execution_id,
            "delegation_id": ctx.delegation_id,
        }

    def agent(self, name: str | None) -> ActiveSpan:
        """Start an `invoke_agent` span.

        Args:
            name: The agent name, or None for the capability name.

        Returns:
            The started span.
        """
        name = name or self._capability_name
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, "agent_id": name}
        return self._start_span((f"invoke_agent {name}", attributes), None)

    def node(self, name: str, *, parent: ActiveSpan | None = None) -> ActiveSpan:
        """Start the span of a graph's node, or of a workflow's step.

        Args:
            name: The node name.
            parent: The parent span. The default is the current span.

        Returns:
            The started span.
        """
        return self._start_span(describe_node_span(name), parent)

    def tool(
        self, name: str, call_id: str | None, arguments: Any = None, *, parent: ActiveSpan | None = None
    ) -> ActiveSpan:
        """Start an `execute_tool` span.

        Args:
            name: The tool name.
            call_id: The id of the model's tool call, if it has one.
            arguments: The model's arguments, as a mapping or as JSON text, for content capture.
            parent: The parent span. The default is the current span.

        Returns:
            The started span.
        """
        span = self._start_span(describe_tool_span(name, call_id), parent)
        span.capture_content(arguments)
        return span

    def _start_span(self, description: SpanDescription, parent: ActiveSpan | None) -> ActiveSpan:
        name, attributes = description
        agent_id = str(context.get_value(_AGENT_ID_KEY) or self._capability_name)
        return ActiveSpan(name, self._id_attributes | {"agent_id": agent_id} | attributes, parent)


def get_trace_headers() -> dict[str, str]:
    """Return the W3C Trace Context headers of the current span.

    The global propagator is not used because it adds baggage, where CrewAI stores a flow's inputs.
    """
    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers
