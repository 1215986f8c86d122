"""Calls graph factories: once when a flow is loaded, and for each run if the graph may depend on the run."""

import asyncio
import contextlib
import functools
import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Literal

from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from recibo.langchain._graph_user import GraphUser
from recibo_contracts.errors import SetupError, describe_error
from recibo_contracts.serialization.type_hints import get_signature
from recibo_orchestrator.langgraph_integration.private_api import ExecutionRuntime, ReadRuntime

_PLACEHOLDER_ID = "00000000-0000-0000-0000-000000000000"


def is_factory(value: object) -> bool:
    return inspect.isroutine(value) or isinstance(value, functools.partial) or hasattr(value, "cache_info")


class GraphFactory:
    """A function that returns a graph, or an awaitable or a context manager that provides one."""

    def __init__(self, function: Any, description: str) -> None:
        """Raise a `SetupError` that starts with `description` if `function` has a parameter that Recibo can't fill."""
        self._function = function
        self._description = description
        self._parameter_kinds: dict[str, Literal["config", "runtime"]] = {}
        for name, parameter in get_signature(function).parameters.items():
            annotation = str(parameter.annotation)
            is_required = parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR_")
            if name == "runtime" or "ServerRuntime" in annotation:
                self._parameter_kinds[name] = "runtime"
            elif name == "config" or "RunnableConfig" in annotation:
                self._parameter_kinds[name] = "config"
            elif is_required:
                raise SetupError(
                    f"{description} is a function that needs `{name}`. A graph factory can take "
                    "`config: RunnableConfig` and `runtime: ServerRuntime`."
                )
        self.is_per_run = bool(self._parameter_kinds)
        """Whether each run needs its own graph. It is final after `build_default_graph`."""

    def build_default_graph(self, flow_name: str) -> Any:
        """Return the graph that defines the flow's schemas and fingerprint. No caller's value is available to it."""
        user = GraphUser("recibo", (), {})
        configurable = {
            **dict.fromkeys(("thread_id", "run_id", "assistant_id"), _PLACEHOLDER_ID),
            "graph_id": flow_name,
            **user.to_configurable(),
        }
        try:
            result = self._call(
                {"configurable": configurable, "metadata": {}},
                ReadRuntime(access_context="assistants.read", user=user, store=InMemoryStore()),
            )
            if not (inspect.isawaitable(result) or _is_context_manager(result)):
                return result
            with ThreadPoolExecutor(1) as executor:  # A test may load flows inside a running event loop.
                return executor.submit(asyncio.run, self._resolve_and_close(result)).result()
        except Exception as error:
            raise SetupError(
                f"{self._description} failed: {describe_error(error)}. Recibo calls a graph's factory at start, "
                "without a run's values, to read the graph's schemas. Give each value a default."
            ) from None

    async def open_graph(
        self, exit_stack: contextlib.AsyncExitStack, config: dict[str, Any], context: Any, store: BaseStore
    ) -> Any:
        """Return the graph of one run. If the factory is a context manager, `exit_stack` exits it."""
        user = config["configurable"]["langgraph_auth_user"]
        call = functools.partial(
            self._call,
            config,
            ExecutionRuntime(access_context="threads.create_run", user=user, store=store, context=context),
        )
        result = call() if inspect.iscoroutinefunction(self._function) else await asyncio.to_thread(call)
        return await self._resolve(result, exit_stack)

    def _call(self, config: dict[str, Any], runtime: Any) -> Any:
        return self._function(
            **{name: config if kind == "config" else runtime for name, kind in self._parameter_kinds.items()}
        )

    async def _resolve_and_close(self, result: Any) -> Any:
        async with contextlib.AsyncExitStack() as exit_stack:
            return await self._resolve(result, exit_stack)

    async def _resolve(self, result: Any, exit_stack: contextlib.AsyncExitStack) -> Any:
        if inspect.isawaitable(result):
            result = await result
        if not _is_context_manager(result):
            return result
        self.is_per_run = True
        if isinstance(result, AbstractAsyncContextManager):
            return await exit_stack.enter_async_context(result)
        return exit_stack.enter_context(result)


def _is_context_manager(value: object) -> bool:
    return isinstance(value, AbstractContextManager | AbstractAsyncContextManager)
