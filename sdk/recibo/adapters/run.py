"""The state of one attempt, which all adapters share. Build an adapter for another framework with `adapt`."""

import asyncio
import contextvars
import functools
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import replace
from types import ModuleType
from typing import Any, NoReturn

from recibo._internal.specialist_calls import mark_tool_call as mark_tool_call
from recibo.adapters._output_parser import OutputParser
from recibo.adapters._tool_calls import ToolCallRegistry
from recibo.adapters._tracing import FailurePredicate, SpanFactory, get_trace_headers
from recibo.contracts import Capability
from recibo.handlers import Context, Model, Specialist, SpecialistPort
from recibo_contracts.errors import UsageError

_current_run: contextvars.ContextVar[AdapterRun | None] = contextvars.ContextVar("recibo_run", default=None)


class AttemptStopped(BaseException):
    """Unwinds a framework's stack after its attempt has ended.

    It is not an `Exception`, because frameworks catch `Exception` and then continue or retry.
    """


class AdapterRun:
    """One attempt of a call.

    The current run is stored in a context variable, so the threads and tasks that a framework starts inherit it.

    Args:
        capability: The capability that is being served.
        input: The call's validated input.
        ctx: The handler's context.

    Attributes:
        text: The input as prompt text: a `str` unchanged, and any other value as JSON.
        answers: The output parser. Add `answers.instruction` to the prompt.
        spans: Starts agent and tool spans.
        ctx: The handler's context. The headers of `ctx.model` include the trace context of the current span.
        tool_calls: The calls that `call_tool` has made.
        id: A random id that is unique to this run.
    """

    def __init__(self, capability: Capability[Any, Any], input: Any, ctx: Context) -> None:
        self.capability = capability
        self.input = input
        self.text: str = input if isinstance(input, str) else capability.input.encode(input).decode()
        self.answers = OutputParser(capability.get_output_codec(input), self.text, ctx)
        self.spans = SpanFactory(capability.name, ctx)
        self.ctx = replace(ctx, find_model=lambda: _add_trace_headers(ctx.model))
        self.id = uuid.uuid4().hex
        self.tool_calls = ToolCallRegistry()
        self._instances_by_id: dict[int, object] = {}
        self._failure: Exception | None = None
        self._has_ended = False
        self._loop = asyncio.get_running_loop()
        self._failure_signal: asyncio.Future[Any] = self._loop.create_future()

    async def run_in_task(self, work: Callable[[AdapterRun], Awaitable[object]]) -> object:
        """Await `work` in a separate task, with this run as the current run, and then end the run.

        The task is separate because a framework may suppress a cancellation, or wait indefinitely for a component that
        was stopped.

        Args:
            work: The function to call with this run.

        Returns:
            The result of `work`.

        Raises:
            Exception: The error that was passed to `fail_attempt`, or else the error that `work` raised.
        """

        async def run_as_current() -> object:
            _current_run.set(self)
            return await work(self)

        task = asyncio.create_task(run_as_current())
        task.add_done_callback(lambda finished_task: finished_task.cancelled() or finished_task.exception())
        try:
            await asyncio.wait([task, self._failure_signal], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._has_ended = True
            task.cancel()
        if self._failure:
            raise self._failure
        return task.result()

    def call_tool(
        self,
        name: str,
        call_id: str | None,
        arguments: Any,
        function: Callable[[], Any],
        is_failure: FailurePredicate = lambda result: False,
        get_tool_result: Callable[[Any], object] = lambda result: result,
    ) -> Any:
        """Run a model's tool call in a span, and attribute the effects that it requests to that tool call.

        Args:
            name: The tool's name.
            call_id: The id of the model's tool call, if it has one.
            arguments: The model's arguments, as a mapping or as JSON text, for content capture.
            function: Runs the tool. It may return a coroutine.
            is_failure: Tests the result, for frameworks that return errors instead of raising them.
            get_tool_result: Extracts the tool's own result, for frameworks that wrap it.

        Returns:
            The result of `function`. A coroutine is wrapped in another.

        Raises:
            AttemptStopped: The attempt has ended.
        """
        self.check()
        span = self.spans.tool(name, call_id, arguments)
        return span.around(lambda: self.tool_calls.call_marked(name, call_id, function), is_failure, get_tool_result)

    def register_instance[T](self, instance: T) -> T:
        """Record that this run created `instance`, so no other call shares it.

        Args:
            instance: A framework object.

        Returns:
            `instance`.
        """
        self._instances_by_id[id(instance)] = instance
        return instance

    def owns_instance(self, instance: object) -> bool:
        """Return whether `instance` was passed to this run's `register_instance`."""
        return id(instance) in self._instances_by_id

    def check(self) -> None:
        """Stop the caller if the attempt has ended.

        Call this before each model request and each tool call, because a thread cannot be cancelled.

        Raises:
            AttemptStopped: The attempt has finished, failed or been cancelled.
        """
        if self._has_ended:
            raise AttemptStopped

    def fail_attempt(self, error: Exception) -> NoReturn:
        """End the attempt with `error`, regardless of the framework's error handling.

        Args:
            error: The error for the specialist to raise. It is ignored if the attempt has already ended.

        Raises:
            AttemptStopped: Always.
        """
        if not self._has_ended:
            self._failure, self._has_ended = error, True
            self._loop.call_soon_threadsafe(self._failure_signal.cancel)
        raise AttemptStopped from error


def adapt[In, Out](
    capability: Capability[In, Out], work: Callable[[AdapterRun], Awaitable[object]]
) -> SpecialistPort[In, Out]:
    """Create a specialist that adds output validation, repair and cancellation to a function.

    Args:
        capability: The capability to serve.
        work: Called with the AdapterRun of each attempt. Its awaited result is a value of the output type or a model's
            text.

    Returns:
        The specialist to reference as `handler` in recibo.yaml.
    """

    async def handle_call(input: In, ctx: Context) -> Out:
        run = AdapterRun(capability, input, ctx)
        output: Out = await run.answers.parse_or_repair(await run.run_in_task(work))
        return output

    return Specialist(handle_call, capability)


def get_current_run() -> AdapterRun:
    """Return the run of the call that is being served in this context.

    Raises:
        UsageError: No adapter is serving a call in this context.
    """
    if (run := _current_run.get()) is None:
        raise UsageError(
            "This works only while an adapter serves a call. "
            "If you start a thread, run its target with `contextvars.copy_context().run`."
        )
    return run


def intercept_methods[Function: Callable[..., Any]](
    cls: type | ModuleType, *method_names: str
) -> Callable[[Function], Function]:
    """Create a decorator that makes a function replace methods of a framework's class during a run.

    The function is called as `function(run, bound_method, instance, *args, **kwargs)`. Outside a run, the original
    method is called. Only a patch of the class reaches the agents that a team, a step or a flow creates at run time.

    Args:
        cls: The class to patch. For a module's function, `instance` is the first positional argument.
        *method_names: The names of the methods to replace.

    Returns:
        A decorator that installs the function and returns it unchanged.
    """

    def install_interceptor(function: Function) -> Function:
        for name in method_names:
            setattr(cls, name, _wrap_method(getattr(cls, name), function))
        return function

    return install_interceptor


def track_instances(*classes: type) -> None:
    """Patch constructors so that each run registers the instances that it creates.

    Args:
        *classes: The framework classes to track.
    """

    def register_and_initialize(
        run: AdapterRun, method: Callable[..., None], instance: object, /, *args: Any, **options: Any
    ) -> None:
        run.register_instance(instance)
        method(*args, **options)

    for cls in classes:
        intercept_methods(cls, "__init__")(register_and_initialize)


def create_factory_type_error(actual: object, expected: str) -> UsageError:
    """Create the error for a factory that returned an object of the wrong type.

    Args:
        actual: The object that the factory returned.
        expected: A description of the accepted types, such as "a LangGraph graph".

    Returns:
        The error to raise.
    """
    return UsageError(f"The specialist's factory must return {expected}, but it returned {type(actual).__name__}.")


def _wrap_method(method: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        if (run := _current_run.get()) is None:
            return method(self, *args, **kwargs)
        run.check()
        return function(run, functools.partial(method, self), self, *args, **kwargs)

    return call_method


def _add_trace_headers(model: Model) -> Model:
    return replace(model, headers=model.headers | get_trace_headers())
