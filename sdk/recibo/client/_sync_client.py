"""The blocking client. It runs the coroutines of `AsyncClient` over a transport that never suspends them."""

import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, Self, Unpack, overload

from recibo._internal.callbacks import run_without_loop
from recibo.client._async_client import AsyncClient, RunOptions
from recibo_contracts.durations import Duration


class _BlockingAsyncClient(AsyncClient):
    _is_blocking = True


def _wrap_coroutine[**P, T](
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Client, P], T]:
    @functools.wraps(method)
    def wrapper(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_without_loop(method(self._async_client, *args, **kwargs))

    return wrapper


def _wrap_generator[**P, T](
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T]],
) -> Callable[Concatenate[Client, P], Generator[T]]:
    @functools.wraps(method)
    def wrapper(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        items = method(self._async_client, *args, **kwargs)
        try:
            while (item := run_without_loop(anext(items, None))) is not None:
                yield item
        finally:
            run_without_loop(items.aclose())

    return wrapper


class Client:
    """A blocking, thread-safe client of the HTTP API, with the same arguments and methods as `AsyncClient`.

    Args:
        url: The API's base URL. The default is RECIBO_API_URL, or else that of the running `recibo dev`.
        token: The bearer token. The default is RECIBO_TOKEN, or else that of the running `recibo dev`.
        retry_for: How long after its first failure a request is retried, if the API is unreachable or overloaded and
            the request is safe to repeat.
        on_behalf_of: The user as whom an integration starts, reads, signals and answers.
        tenant: The tenant to act in, if the token has none. The default is RECIBO_TENANT.

    Raises:
        SetupError: The URL or the token is missing or malformed.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_for: Duration = 30,
        on_behalf_of: str | None = None,
        tenant: str | None = None,
    ) -> None:
        self._async_client = _BlockingAsyncClient(
            url, token, retry_for=retry_for, on_behalf_of=on_behalf_of, tenant=tenant
        )
        self.url = self._async_client.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _wrap_coroutine(AsyncClient.close)
    start = _wrap_coroutine(AsyncClient.start)
    stream = _wrap_generator(AsyncClient.stream)
    watch = _wrap_generator(AsyncClient.watch)
    events = _wrap_generator(AsyncClient.events)
    conversation = _wrap_coroutine(AsyncClient.conversation)
    list_conversations = _wrap_coroutine(AsyncClient.list_conversations)
    wait = _wrap_coroutine(AsyncClient.wait)
    execution = _wrap_coroutine(AsyncClient.execution)
    executions = _wrap_coroutine(AsyncClient.executions)
    calls = _wrap_coroutine(AsyncClient.calls)
    search_calls = _wrap_coroutine(AsyncClient.search_calls)
    export_calls = _wrap_generator(AsyncClient.export_calls)
    list_costs = _wrap_coroutine(AsyncClient.list_costs)
    get_execution_cost = _wrap_coroutine(AsyncClient.get_execution_cost)
    cancel = _wrap_coroutine(AsyncClient.cancel)
    retry = _wrap_coroutine(AsyncClient.retry)
    signal = _wrap_coroutine(AsyncClient.signal)
    signal_by_label = _wrap_coroutine(AsyncClient.signal_by_label)
    move = _wrap_coroutine(AsyncClient.move)
    cancel_many = _wrap_coroutine(AsyncClient.cancel_many)
    retry_many = _wrap_coroutine(AsyncClient.retry_many)
    move_many = _wrap_coroutine(AsyncClient.move_many)
    erase = _wrap_coroutine(AsyncClient.erase)
    place_hold = _wrap_coroutine(AsyncClient.place_hold)
    list_holds = _wrap_coroutine(AsyncClient.list_holds)
    release_hold = _wrap_coroutine(AsyncClient.release_hold)
    get_graph = _wrap_coroutine(AsyncClient.get_graph)
    list_steps = _wrap_coroutine(AsyncClient.list_steps)
    get_step = _wrap_coroutine(AsyncClient.get_step)
    get_diagnostics = _wrap_coroutine(AsyncClient.get_diagnostics)
    get_traceback = _wrap_coroutine(AsyncClient.get_traceback)
    list_model_exchanges = _wrap_coroutine(AsyncClient.list_model_exchanges)
    checkpoints = _wrap_coroutine(AsyncClient.checkpoints)
    fork = _wrap_coroutine(AsyncClient.fork)
    schedules = _wrap_coroutine(AsyncClient.schedules)
    pause_schedule = _wrap_coroutine(AsyncClient.pause_schedule)
    resume_schedule = _wrap_coroutine(AsyncClient.resume_schedule)
    sinks = _wrap_coroutine(AsyncClient.sinks)
    questions = _wrap_coroutine(AsyncClient.questions)
    get_question = _wrap_coroutine(AsyncClient.get_question)
    get_outcome = _wrap_coroutine(AsyncClient.get_outcome)
    get_inbox = _wrap_coroutine(AsyncClient.get_inbox)
    list_attention_items = _wrap_coroutine(AsyncClient.list_attention_items)
    get_caller = _wrap_coroutine(AsyncClient.get_caller)
    list_decisions = _wrap_coroutine(AsyncClient.list_decisions)
    answer = _wrap_coroutine(AsyncClient.answer)
    approve = _wrap_coroutine(AsyncClient.approve)
    reject = _wrap_coroutine(AsyncClient.reject)
    call = _wrap_coroutine(AsyncClient.call)
    resolve = _wrap_coroutine(AsyncClient.resolve)
    release_key = _wrap_coroutine(AsyncClient.release_key)
    delegate = _wrap_coroutine(AsyncClient.delegate)
    flows = _wrap_coroutine(AsyncClient.flows)
    capabilities = _wrap_coroutine(AsyncClient.capabilities)
    get_capability_history = _wrap_coroutine(AsyncClient.get_capability_history)
    get_audit_log = _wrap_coroutine(AsyncClient.get_audit_log)
    export_evidence = _wrap_coroutine(AsyncClient.export_evidence)
    set_aside = _wrap_coroutine(AsyncClient.set_aside)

    # ParamSpec does not preserve overloads, so `run` can't use `_wrap_coroutine`.
    @overload
    def run[Out](self, flow: str, input: Any, *, output: type[Out], **options: Unpack[RunOptions]) -> Out: ...
    @overload
    def run(self, flow: str, input: Any, **options: Unpack[RunOptions]) -> Any: ...
    def run(self, flow: str, input: Any, *, output: Any = None, **options: Unpack[RunOptions]) -> Any:
        """Start an execution, wait for it to end, and return its output.

        Args:
            flow: The flow's name.
            input: The flow's input: a JSON value, a Pydantic model or a dataclass.
            output: The type as which the output is validated.
            **options: See `RunOptions`.

        Returns:
            The flow's output, as the type `output`, or as JSON values if `output` is omitted.

        Raises:
            ExecutionFailed: The execution failed, was cancelled or needs attention.
            TimeoutError: `timeout` expired. The execution continues.
            InvalidPayload: An argument can't be sent unchanged, or the output doesn't match `output`.
            ApiError: The API rejected the request or is unreachable.
        """
        return run_without_loop(self._async_client.run(flow, input, output=output, **options))
