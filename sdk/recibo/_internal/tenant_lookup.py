"""Tells a graph's node which tenant its execution belongs to."""

from recibo._internal.runtime_protocol import enclosing_runtime
from recibo_contracts import tenants
from recibo_contracts.errors import UsageError


def get_tenant() -> str | None:
    """Return the tenant of the execution that runs the current node or tool, or None if it has none.

    Raises:
        UsageError: The caller is not in a graph that Recibo runs.
    """
    if (runtime := enclosing_runtime.get()) is None:
        raise UsageError("get_tenant() works only in a node or a tool of a flow. In a handler, read `ctx.tenant`.")
    _, _, conversation_id = runtime.task_location
    return tenants.get_tenant(conversation_id)
