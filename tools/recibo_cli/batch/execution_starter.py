"""Starts a batch's executions concurrently."""

import asyncio
import queue
import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from recibo.client._request_builders import build_api_path, build_start_request, encode_body
from recibo.client._transport import ApiTransport, resolve_url_and_token
from recibo.errors import ApiError
from recibo_cli.api_client.queries import FOLLOW_RETRY_SECONDS
from recibo_cli.batch.items import BatchItem
from recibo_contracts.errors import InvalidPayload, LimitExceeded
from recibo_contracts.http import Execution, Start

MAX_CONCURRENCY = 16
ITEMS_PER_THREAD = 20
_ITEM_ERROR_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


def start_executions(
    flow: str, items: list[BatchItem], options: dict[str, Any], on_response: Callable[[], None]
) -> None:
    """Start an execution for each item, record the outcome in the item, and call `on_response` after each.

    An error that is not specific to one item, such as an invalid flow name, token or option, is raised.
    """
    encode_body(Start, options, "input", None)
    path = build_api_path("flows", flow, "executions")
    url, token = resolve_url_and_token(None, None)
    pending_items = iter(items)
    stop_requested = threading.Event()
    thread_results: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    async def send_requests() -> None:
        # This bypasses `Client`, which does not report whether a request created its execution. One blocking
        # connection per thread uses a fraction of the CPU time of a shared asynchronous pool.
        transport = ApiTransport(url, token, FOLLOW_RETRY_SECONDS, blocking=True)
        try:
            while not stop_requested.is_set() and (item := next(pending_items, None)):
                await _start_item(transport, path, item, options)
                on_response()
        finally:
            await transport.close()

    def run_sender() -> None:
        try:
            asyncio.run(send_requests())
            thread_results.put(None)
        except Exception as error:
            thread_results.put(error)

    thread_count = min(MAX_CONCURRENCY, len(items) // ITEMS_PER_THREAD + 1)
    try:
        for _ in range(thread_count):
            # The threads are daemons, so that Ctrl-C does not wait for a request that is being throttled.
            threading.Thread(target=run_sender, daemon=True).start()
        for _ in range(thread_count):
            if error := thread_results.get():
                raise error
    finally:
        stop_requested.set()


async def _start_item(transport: ApiTransport, path: str, item: BatchItem, options: dict[str, Any]) -> None:
    while item.outcome is None:
        try:
            response = await transport.send_request(
                build_start_request(path, encode_body(Start, options, "input", item.input), item.idempotency_key, 0)
            )
        except (InvalidPayload, LimitExceeded) as error:
            item.record_rejection(str(error))
        except ApiError as error:
            if error.code == "idempotency_key_reused" and error.execution_id:
                item.record_option_conflict(error.execution_id)
            elif error.status in _ITEM_ERROR_STATUSES:
                item.record_rejection(str(error))
            elif error.status == HTTPStatus.TOO_MANY_REQUESTS:
                # The transport followed Retry-After until its retry timeout expired. A batch retries indefinitely.
                await asyncio.sleep(1)
            else:
                raise
        else:
            execution = Execution.model_validate_json(response.content)
            item.record_start(execution, is_new=response.status_code == HTTPStatus.CREATED)
