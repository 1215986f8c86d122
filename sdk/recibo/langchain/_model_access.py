"""Access to the model gateway from a graph node."""

from recibo._internal.runtime_protocol import ModelAccess, enclosing_runtime
from recibo._internal.unawaited_calls import require_await
from recibo_contracts.errors import UsageError


@require_await
async def model_access() -> ModelAccess:
    """Get the gateway's connection settings. Call it in each node, because parking invalidates the token.

    Returns:
        An object with `base_url` and `api_key` for any OpenAI client, and the `name` of the flow's default engine.

    Raises:
        UsageError: The function was called outside a node of a flow.
    """
    runtime = enclosing_runtime.get()
    if runtime is None:
        raise UsageError(
            "This model works only in a node of a flow that Recibo runs (start one with `recibo run`). "
            "In a specialist, use ctx.model."
        )
    return await runtime.get_model_access()
