"""Writes starts and signals to the table `recibo_outbox`, in the application's own transaction."""

from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime
from functools import wraps
from typing import Any, Concatenate

from pydantic import ValidationError

from recibo._internal.callbacks import run_without_loop
from recibo.application._connections import ApplicationConnection
from recibo.client._request_builders import encode_body, encode_start_body
from recibo_contracts import http
from recibo_contracts.durations import Duration
from recibo_contracts.errors import InvalidPayload, describe_error
from recibo_contracts.ids import generate_token
from recibo_contracts.outbox import OutboxAddress, StartReference

_INSERT_ROW = """
insert into recibo_outbox
    (tenant, flow, start_key, execution_id, conversation_id, signal, signal_key, body, traceparent)
values (%(tenant)s, %(flow)s, %(start_key)s, %(execution_id)s, %(conversation_id)s, %(signal)s, %(signal_key)s,
    %(body)s, %(traceparent)s)
returning id"""


class AsyncOutbox:
    """Starts flows and sends signals if, and only if, the transaction of `connection` commits.

    Args:
        connection: A psycopg `AsyncConnection`, or a SQLAlchemy `AsyncConnection` or `AsyncSession`.
        tenant: The tenant of the executions. The outbox's entry in `recibo.yaml` must allow it.

    Raises:
        UsageError: `connection` has another type.
    """

    _is_async = True

    def __init__(self, connection: Any, *, tenant: str | None = None) -> None:
        self._connection = ApplicationConnection(connection, self._is_async)
        self._tenant = tenant

    async def start(
        self,
        flow: str,
        input: Any,
        *,
        key: str | None = None,
        conversation_id: str | None = None,
        labels: Mapping[str, str] | None = None,
        traceparent: str | None = None,
        priority: int = 0,
        delay: Duration | None = None,
        start_at: datetime | None = None,
        deadline: Duration | None = None,
        on_behalf_of: str | None = None,
        context: Any = None,
        if_busy: http.IfBusy = "queue",
        stream: bool = False,
    ) -> StartReference:
        """Start an execution after the commit. The arguments are those of `AsyncClient.start`.

        Returns:
            A reference to the execution, for `signal`.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            UsageError: The connection is in autocommit mode, outside a transaction.
        """
        fields: dict[str, Any] = {"conversation_id": conversation_id, "labels": labels or {}, "priority": priority}
        fields |= {"delay": delay, "start_at": start_at, "deadline": deadline, "on_behalf_of": on_behalf_of}
        body = encode_start_body(fields | {"if_busy": if_busy, "stream": stream}, input, context)
        reference = StartReference(flow, generate_token() if key is None else key)
        await self._insert_row({"flow": flow, "start_key": reference.key}, body, conversation_id, traceparent)
        return reference

    async def signal(
        self,
        execution: StartReference | str,
        name: str,
        payload: Any = None,
        *,
        key: str | None = None,
        on_behalf_of: str | None = None,
    ) -> None:
        """Send a signal after the commit.

        Args:
            execution: A reference to a start that this outbox's principal has requested, or an execution's id.
            name: The signal's name, as passed to `wait_for`.
            payload: The value that `wait_for` returns.
            key: The idempotency key. The default is a random key.
            on_behalf_of: The user for whom an integration makes this request.

        Raises:
            InvalidPayload: An argument is invalid or can't be encoded as JSON unchanged.
            UsageError: The connection is in autocommit mode, outside a transaction.
        """
        address = {"signal": name, "signal_key": generate_token() if key is None else key}
        if isinstance(execution, StartReference):
            address |= {"flow": execution.flow, "start_key": execution.key}
        else:
            address["execution_id"] = execution
        await self._insert_row(address, encode_body(http.Signal, {"on_behalf_of": on_behalf_of}, "payload", payload))

    async def _insert_row(
        self, fields: dict[str, str], body: bytes, conversation_id: str | None = None, traceparent: str | None = None
    ) -> None:
        try:
            address = OutboxAddress.model_validate(fields | {"tenant": self._tenant})
        except ValidationError as error:
            raise InvalidPayload(f"The request is not valid: {describe_error(error)}") from None
        columns = {"body": body.decode(), "conversation_id": conversation_id, "traceparent": traceparent}
        await self._connection.fetch_row(_INSERT_ROW, address.model_dump() | columns)


class _NonSuspendingOutbox(AsyncOutbox):
    _is_async = False


def _make_synchronous[**Parameters, T](
    method: Callable[Concatenate[AsyncOutbox, Parameters], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Outbox, Parameters], T]:
    @wraps(method)
    def call_method(self: Outbox, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> T:
        return run_without_loop(method(self._outbox, *args, **kwargs))

    return call_method


class Outbox:
    """`AsyncOutbox` for a psycopg `Connection`, or a SQLAlchemy `Connection` or `Session`."""

    def __init__(self, connection: Any, *, tenant: str | None = None) -> None:
        self._outbox = _NonSuspendingOutbox(connection, tenant=tenant)

    start = _make_synchronous(AsyncOutbox.start)
    signal = _make_synchronous(AsyncOutbox.signal)
