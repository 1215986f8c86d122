"""The methods of `AsyncClient` that cancel, retry, move, fork or signal executions."""

from collections.abc import Mapping
from typing import Any

from recibo.client._request_builders import (
    build_api_path,
    build_idempotency_header,
    build_start_request,
    encode_body,
    encode_fork_body,
)
from recibo.client._transport import ApiRequest, ApiTransport
from recibo_contracts import http
from recibo_contracts.durations import Duration
lazy from recibo_contracts.http import (
    Execution,
    Handled,
    Page,
    Selection,
)


class ControlMethods:
    _api: ApiTransport

    async def cancel(self, execution_id: str) -> Execution:
        """Cancel an execution.

        Args:
            execution_id: The execution's id.

        Returns:
            The updated execution.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(
            Execution, ApiRequest("POST", build_api_path("executions", execution_id, "cancel"))
        )

    async def retry(self, execution_id: str, *, release: bool = False, reuse: bool = False) -> Execution:
        """Reopen the failed calls that ended an execution.

        Args:
            execution_id: The execution's id.
            release: Resume an execution that the nondeterminism guard stopped. For the attention reason `repeated`,
                apply the effect again.
            reuse: For the attention reason `repeated`, return the earlier result and send nothing.

        Returns:
            The updated execution.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        body = encode_body(http.Retry, {"release": release, "reuse": reuse})
        return await self._api.fetch_model(
            Execution, ApiRequest("POST", build_api_path("executions", execution_id, "retry"), body=body)
        )

    async def move(self, execution_id: str) -> Execution:
        """Move an execution to its flow's current version. The API rejects a move that drops a pending node.

        Args:
            execution_id: The execution's id.

        Returns:
            The updated execution.

        Raises:
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._api.fetch_model(
            Execution, ApiRequest("POST", build_api_path("executions", execution_id, "move"))
        )

    async def cancel_many(self, where: Selection, *, dry_run: bool = False) -> list[Handled]:
        """Cancel the unfinished executions that match `where`.

        Args:
            where: The filters, of which at least one must be set.
            dry_run: Whether to only list the executions, and change nothing.

        Returns:
            One result for each matching execution. If the operation was rejected, `refused` has the reason.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._run_bulk_operation("cancel", http.Bulk, {"where": where, "dry_run": dry_run})

    async def retry_many(self, where: Selection, *, dry_run: bool = False) -> list[Handled]:
        """Retry the executions that match `where`: the failed ones, unless `where.status` is set.

        Args:
            where: The filters, of which at least one must be set.
            dry_run: Whether to only list the executions, and change nothing.

        Returns:
            One result for each matching execution. If the operation was rejected, `refused` has the reason.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._run_bulk_operation("retry", http.Bulk, {"where": where, "dry_run": dry_run})

    async def move_many(self, where: Selection, *, dry_run: bool = False) -> list[Handled]:
        """Move the executions that match `where` from an earlier version to their flow's current version.

        Only unfinished executions match, unless `where.status` is set.

        Args:
            where: The filters, of which at least one must be set.
            dry_run: Whether to only list the executions, and change nothing.

        Returns:
            One result for each matching execution. If the operation was rejected, `refused` has the reason.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._run_bulk_operation("move", http.Bulk, {"where": where, "dry_run": dry_run})

    async def erase(self, labels: Mapping[str, str]) -> list[Handled]:
        """Delete the executions that have `labels`, and their conversations. Unfinished or held ones are rejected.

        Args:
            labels: The labels that an execution must have. At least one is required.

        Returns:
            One result for each matching execution. If the operation was rejected, `refused` has the reason.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        return await self._run_bulk_operation("erase", http.Erasure, {"labels": labels})

    async def _run_bulk_operation(
        self, operation: str, model: type[http.Body], fields: dict[str, Any]
    ) -> list[Handled]:
        results: dict[str, Handled] = {}
        cursor = None
        while True:
            request = ApiRequest(
                "POST", build_api_path("bulk", operation), body=encode_body(model, fields | {"cursor": cursor})
            )
            page = await self._api.fetch_model(Page[Handled], request)
            results |= {item.execution_id: item for item in page.items}
            if not (cursor := page.next):
                return list(results.values())

    async def fork(
        self,
        execution_id: str,
        checkpoint_id: str | None = None,
        *,
        input: Any = None,
        state: Mapping[str, Any] | None = None,
        repeat_effects: bool = False,
        key: str | None = None,
        wait: Duration = 0,
    ) -> Execution:
        """Start a new execution from a checkpoint.

        Args:
            execution_id: The id of the source execution.
            checkpoint_id: The id of a checkpoint that `checkpoints` lists. Omit it if you pass `input`.
            input: A new input, with which the fork runs from the start.
            state: An update of the checkpoint's state, which passes through the fields' reducers.
            repeat_effects: Whether to apply effects that the source execution or another fork may have applied.
            key: The idempotency key. The default is a random key, which covers only this call's retries.
            wait: How long to wait for the execution to end, up to 300 seconds.

        Returns:
            The new execution.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        body = encode_fork_body({"checkpoint_id": checkpoint_id, "repeat_effects": repeat_effects}, input, state)
        return await self._api.fetch_model(
            Execution, build_start_request(build_api_path("executions", execution_id, "fork"), body, key, wait)
        )

    async def signal_by_label(
        self,
        labels: Mapping[str, str],
        name: str,
        payload: Any = None,
        *,
        flow: str | None = None,
        key: str | None = None,
    ) -> list[Handled]:
        """Send a signal to every unfinished execution that has `labels`.

        Args:
            labels: The labels that an execution must have.
            name: The signal's name.
            payload: The value that `wait_for` returns.
            flow: The flow name to match.
            key: The idempotency key. The default is a random key, which covers only this call's retries.

        Returns:
            One result for each matching execution. If the operation was rejected, `refused` has the reason.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: No execution matches, or the API rejected the request or is unreachable.
        """
        body = encode_body(http.Broadcast, {"labels": labels, "flow": flow}, "payload", payload)
        request = ApiRequest("POST", build_api_path("signals", name), headers=build_idempotency_header(key), body=body)
        return (await self._api.fetch_model(Page[Handled], request)).items

    async def signal(self, execution_id: str, name: str, payload: Any = None, *, key: str | None = None) -> Execution:
        """Send a signal to an execution. A repeated request with the same `key` sends nothing.

        Args:
            execution_id: The execution's id.
            name: The signal's name, as passed to `wait_for`.
            payload: The value that `wait_for` returns.
            key: The idempotency key. The default is a random key, which covers only this call's retries.

        Returns:
            The execution.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            ApiError: The API rejected the request or is unreachable.
        """
        path = build_api_path("executions", execution_id, "signals", name)
        body = encode_body(http.Signal, {}, "payload", payload)
        return await self._api.fetch_model(
            Execution, ApiRequest("POST", path, headers=build_idempotency_header(key), body=body)
        )
