"""The methods of `AsyncClient` that read an execution's graph, steps and diagnostics."""

from recibo.client._request_builders import (
    build_api_path,
)
from recibo.client._transport import ApiRequest, ApiTransport
lazy from recibo_contracts.http import (
    Checkpoint,
    Page,
)
lazy from recibo_contracts.http.debugging import (
    CallTraceback,
    Diagnostics,
    ExecutionGraph,
    ModelExchange,
    Step,
    StepState,
)


class DebuggingMethods:
    _api: ApiTransport

    async def get_graph(self, execution_id: str) -> ExecutionGraph:
        """Read an execution's graph.

        Args:
            execution_id: The execution's id.

        Returns:
            The nodes and edges, and the latest outcome of each node that was reached.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        path = build_api_path("executions", execution_id, "graph")
        return await self._api.fetch_model(ExecutionGraph, ApiRequest("GET", path))

    async def list_steps(
        self, execution_id: str, *, node: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Page[Step]:
        """List an execution's steps, with what each changed in the state.

        Args:
            execution_id: The execution's id.
            node: Selects the steps that ran this node.
            limit: The maximum page size, up to 100.
            cursor: The `next` value of the previous page.

        Returns:
            A page of steps, newest first.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        path = build_api_path("executions", execution_id, "steps")
        parameters = {"node": node, "changes": "true", "limit": limit, "cursor": cursor}
        return await self._api.fetch_model(Page[Step], ApiRequest("GET", path, parameters))

    async def get_step(self, execution_id: str, number: int) -> StepState:
        """Read the state after a step.

        Args:
            execution_id: The execution's id.
            number: A step's number, from `list_steps`.

        Returns:
            The step, with its changes and the whole state.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        path = build_api_path("executions", execution_id, "steps", str(number))
        return await self._api.fetch_model(StepState, ApiRequest("GET", path))

    async def get_diagnostics(self, execution_id: str) -> Diagnostics:
        """Read why an execution failed, and where a fork came from. This needs the role `viewer`.

        Args:
            execution_id: The execution's id.

        Returns:
            The failed node, the tracebacks, the execution to retry, and a fork's origin.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        path = build_api_path("executions", execution_id, "diagnostics")
        return await self._api.fetch_model(Diagnostics, ApiRequest("GET", path))

    async def get_traceback(self, call_id: str) -> CallTraceback:
        """Read the traceback of a call's handler. This needs the role `viewer`.

        Args:
            call_id: The call's id.

        Returns:
            The traceback of the latest attempt that raised an exception, if any.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        path = build_api_path("calls", call_id, "traceback")
        return await self._api.fetch_model(CallTraceback, ApiRequest("GET", path))

    async def list_model_exchanges(
        self, call_id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[ModelExchange]:
        """List the responses and the captured prompts of a call's model requests. This needs the role `viewer`.

        Args:
            call_id: The call's id.
            limit: The maximum page size, up to 100.
            cursor: The `next` value of the previous page.

        Returns:
            A page of exchanges, oldest first.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        path, parameters = build_api_path("calls", call_id, "model-exchanges"), {"limit": limit, "cursor": cursor}
        return await self._api.fetch_model(Page[ModelExchange], ApiRequest("GET", path, parameters))

    async def checkpoints(
        self, execution_id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[Checkpoint]:
        """List the checkpoints from which an execution can be forked.

        Args:
            execution_id: The execution's id.
            limit: The maximum page size.
            cursor: The `next` value of the previous page.

        Returns:
            A page of checkpoints, oldest first.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        path = build_api_path("executions", execution_id, "checkpoints")
        return await self._api.fetch_model(
            Page[Checkpoint], ApiRequest("GET", path, {"limit": limit, "cursor": cursor})
        )
