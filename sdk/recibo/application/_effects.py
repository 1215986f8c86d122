"""Effects whose writes and idempotency record commit in one PostgreSQL transaction.

An attempt and a lookup both lock the record's row. A lookup therefore waits for an attempt that is in progress. If it
then finds no output, it fences every attempt so far, so that one that has not yet taken the lock can never commit.
"""

import contextlib
import inspect
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from recibo._internal.callbacks import await_if_needed, run_without_loop
from recibo.application._connections import ApplicationConnection, enter_context
from recibo.contracts import Effect
from recibo.errors import NonRetryable, NotApplied, RetryAfter
from recibo.handlers import Context, EffectHandler, Handler, effect
from recibo_contracts.errors import UsageError, describe_error
from recibo_contracts.serialization.type_hints import get_signature

type TransactionalHandler[In, Out] = Callable[[In, Context, Any], Awaitable[Out] | Out]

_MAX_TIMEOUT_MS = 2**31 - 1
# The server ends the transaction of a stalled worker, whose lock would block every lookup. `transaction_timeout`
# exists from PostgreSQL 17.
_CONFIGURE_TRANSACTION = """
select set_config('statement_timeout', %(timeout_ms)s, true),
    set_config('idle_in_transaction_session_timeout', %(timeout_ms)s, true),
    case when current_setting('transaction_timeout', true) is not null
        then set_config('transaction_timeout', %(timeout_ms)s, true) end,
    case when current_setting('synchronous_commit') = 'off' then set_config('synchronous_commit', 'on', true) end"""
_LOCK_RECORD = """
insert into recibo_effects as stored (idempotency_key, effect, commit_guard) values (%(key)s, %(effect)s, '')
on conflict (idempotency_key) do update set commit_guard = case when stored.output is null then '' end
returning output, coalesce(cast(fenced_attempts ->> cast(%(call_id)s as text) as integer), 0)"""
_SAVE_OUTPUT = """
update recibo_effects set output = %(output)s, commit_guard = null, updated_at = clock_timestamp()
where idempotency_key = %(key)s and commit_guard = '' returning 1"""
_FENCE_ATTEMPTS = """
insert into recibo_effects as stored (idempotency_key, effect, fenced_attempts)
values (%(key)s, %(effect)s, jsonb_build_object(cast(%(call_id)s as text), cast(%(attempt)s as integer)))
on conflict (idempotency_key) do update set updated_at = clock_timestamp(),
    fenced_attempts = stored.fenced_attempts || jsonb_build_object(cast(%(call_id)s as text), greatest(
        cast(%(attempt)s as integer), cast(stored.fenced_attempts ->> cast(%(call_id)s as text) as integer)))
returning output"""


@dataclass(frozen=True)
class TransactionalEffectHandler[In, Out](EffectHandler[In, Out]):
    is_transactional: bool = True
    """Tells the worker that an empty lookup proves that no earlier attempt was applied, or ever will be."""


@dataclass(frozen=True)
class _TransactionRunner[In, Out]:
    contract: Effect[In, Out]
    connect: Callable[[], Any]
    function: TransactionalHandler[In, Out]

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    async def apply_effect(self, input: In, ctx: Context) -> Out:
        output = None
        try:
            async with contextlib.AsyncExitStack() as stack:
                output = await self._write_changes(stack, input, ctx)
        except NotApplied, RetryAfter:
            raise
        except Exception as error:
            if output is not None:  # The commit failed, so the outcome is unknown until a lookup reads the record.
                raise
            is_final = isinstance(error, NonRetryable | UsageError)
            raise NotApplied(describe_error(error), retry=not is_final) from error
        if output is None:  # psycopg's transaction suppresses its `Rollback` exception.
            raise NotApplied("The handler rolled its transaction back.", retry=False)
        return self.contract.output.decode(output)

    async def _write_changes(self, stack: contextlib.AsyncExitStack, input: In, ctx: Context) -> str:
        """Run the function unless the record has an output, and return the record's output."""
        driver_connection, connection = await self._begin_transaction(stack, ctx)
        parameters = {"key": ctx.idempotency_key, "effect": self.contract.name, "call_id": ctx.delegation_id}
        record = await connection.fetch_row(_LOCK_RECORD, parameters)
        assert record is not None
        if ctx.attempt <= record[1]:
            raise NotApplied(f"Attempt {ctx.attempt} reached the database after a lookup had fenced it.")
        if record[0] is not None:
            return str(record[0])
        result = await await_if_needed(self.function(input, ctx, driver_connection))
        output = self.contract.output.encode(self.contract.output.validate(result)).decode()
        if not await connection.fetch_row(_SAVE_OUTPUT, {"key": ctx.idempotency_key, "output": output}):
            raise UsageError(f"The handler of '{self.contract.name}' ended its transaction. Raise an error instead.")
        return output

    async def look_up_effect(self, _input: In, ctx: Context) -> Out | None:
        async with contextlib.AsyncExitStack() as stack:
            _, connection = await self._begin_transaction(stack, ctx)
            parameters = {"key": ctx.idempotency_key, "effect": self.contract.name, "call_id": ctx.delegation_id}
            record = await connection.fetch_row(_FENCE_ATTEMPTS, parameters | {"attempt": ctx.attempt})
        assert record is not None
        return None if record[0] is None else self.contract.output.decode(record[0])

    async def _begin_transaction(
        self, stack: contextlib.AsyncExitStack, ctx: Context
    ) -> tuple[Any, ApplicationConnection]:
        context = self.connect()
        driver_connection = await enter_context(stack, await context if inspect.iscoroutine(context) else context)
        connection = ApplicationConnection(driver_connection, self.is_async)
        await connection.begin(stack)
        # The contract's timeout is the lower bound, because this host's clock may be ahead of the deadline's clock.
        timeout_seconds = max(self.contract.policy.timeout, (ctx.deadline - datetime.now(UTC)).total_seconds())
        timeout_ms = min(math.ceil(timeout_seconds * 1000), _MAX_TIMEOUT_MS)
        await connection.fetch_row(_CONFIGURE_TRANSACTION, {"timeout_ms": str(timeout_ms)})
        return driver_connection, connection


def postgres_effect[In, Out](
    contract: Effect[In, Out], /, *, connect: Callable[[], Any]
) -> Callable[[TransactionalHandler[In, Out]], EffectHandler[In, Out]]:
    """Declare the decorated `function(input, ctx, connection)` as the handler of an effect on a PostgreSQL database.

    The function runs in a transaction, which commits its writes together with the effect's idempotency record. It must
    not commit, roll back, or change anything outside that transaction.

    Args:
        contract: The effect that the function applies.
        connect: Returns a context manager for a psycopg connection, or a SQLAlchemy connection or session, such as
            `pool.connection`, `engine.connect` or a session factory. It is asynchronous if the function is.

    Returns:
        A decorator that returns a callable `EffectPort`.

    Raises:
        UsageError: `contract` is not an `Effect`, its output type allows None, `connect` is not callable, or the
            function doesn't take three arguments.
    """
    if not callable(connect):
        raise UsageError(f"`connect` must be a function such as `pool.connection`, not {type(connect).__name__}.")

    def create_handler(function: TransactionalHandler[In, Out]) -> EffectHandler[In, Out]:
        try:
            get_signature(function).bind(None, None, None)
        except TypeError:
            name = getattr(function, "__name__", function)
            raise UsageError(
                f"The handler '{name}' must take three arguments: the input, the context and the connection."
            ) from None
        runner = _TransactionRunner(contract, connect, function)
        handle: Handler[In, Out] = runner.apply_effect
        lookup: Handler[In, Out | None] = runner.look_up_effect
        if not runner.is_async:  # The worker runs a plain function in a thread.
            handle, lookup = (
                lambda input, ctx: run_without_loop(runner.apply_effect(input, ctx)),
                lambda input, ctx: run_without_loop(runner.look_up_effect(input, ctx)),
            )
        validated = effect(contract, lookup=lookup)(handle)
        return TransactionalEffectHandler(validated.handle, validated.effect, validated.lookup)

    return create_handler
