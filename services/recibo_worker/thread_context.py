"""Makes a thread pool's jobs inherit the context of the specialist that submits them, so that they can call `perform`.

A plain `Thread` inherits no context. It may outlive the attempt that starts it and serve another, whose effects would
then be attributed to the wrong execution. Its request is a usage error, which fails the attempt that started it.
"""

import contextvars
import functools
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, cast

from recibo._internal.specialist_calls import runtimes_by_thread, specialist_runtime
from recibo._internal.wait_scopes import WaitScope, enter_thread_scopes, get_wait_scopes
from recibo_platform.runtime.executors import DaemonThreadPoolExecutor


@functools.cache
def install_context_propagation() -> None:
    for executor_class in (ThreadPoolExecutor, DaemonThreadPoolExecutor):
        executor_class.submit = _add_context(executor_class.submit)  # type: ignore[method-assign]
    threading.Thread.start = _record_runtime(threading.Thread.start)  # type: ignore[method-assign]


def _record_runtime(start: Callable[[threading.Thread], None]) -> Callable[..., None]:
    @functools.wraps(start)
    def start_with_runtime(thread: threading.Thread) -> None:
        if runtime := specialist_runtime.get():
            runtimes_by_thread[thread] = weakref.ref(runtime)
        start(thread)

    return start_with_runtime


def _add_context(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
    @functools.wraps(submit)
    def submit_in_context(executor: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if specialist_runtime.get() is None:
            return submit(executor, function, *args, **kwargs)
        scopes, context = get_wait_scopes() | {scope := WaitScope()}, contextvars.copy_context()

        def run_job() -> Any:
            with enter_thread_scopes(scopes):
                return context.run(function, *args, **kwargs)

        future = submit(executor, run_job)
        if type(future) is Future:  # The executor creates the future, and has no parameter for its class.
            future.__class__ = _JobFuture
            cast(_JobFuture, future).scope = scope
        return future

    return submit_in_context


class _JobFuture(Future[Any]):
    """Marks its job's scope as abandoned when the caller stops waiting, which does not stop a running job."""

    scope: WaitScope
    _is_retrieved = False

    def cancel(self) -> bool:
        self.scope.is_abandoned = not self._is_retrieved  # `Executor.map` cancels each future after its result.
        return super().cancel()

    def result(self, timeout: float | None = None) -> Any:
        self.scope.is_abandoned = False
        try:
            self.exception(timeout)  # Unlike `result`, this raises `TimeoutError` only for `timeout`.
        except TimeoutError:
            self.scope.is_abandoned = True
            raise
        self._is_retrieved = True
        return super().result()
