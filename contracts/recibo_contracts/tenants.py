"""Makes conversation ids, keys and Store namespaces unique within a tenant.

With no tenant, each function returns its argument unchanged, which is also the form that release 0.1.0 stored.
"""

from typing import Annotated

from pydantic import StringConstraints

from recibo_contracts.errors import InvalidPayload
from recibo_contracts.ids import hash_parts

TENANT_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"
TENANT_RULE = "1 to 63 letters, digits, '.', '-' or '_', starting with a letter or digit"
TENANT_HEADER = "Recibo-Tenant"
TENANT_PREFIX = "recibo-tenant:"
"""The start of a tenant's stored conversation ids and Store namespaces."""

Tenant = Annotated[str, StringConstraints(pattern=TENANT_PATTERN)]


def qualify_conversation_id(tenant: str | None, conversation_id: str) -> str:
    """Return the stored form of a caller's `conversation_id`.

    Raises:
        InvalidPayload: `tenant` is None, and `conversation_id` has the form of a tenant's stored id.
    """
    if tenant is not None:
        return f"{TENANT_PREFIX}{tenant}:{conversation_id}"
    if conversation_id.startswith(TENANT_PREFIX):
        raise InvalidPayload(f"The conversation id {conversation_id!r} has the reserved prefix '{TENANT_PREFIX}'.")
    return conversation_id


def split_conversation_id(stored_id: str) -> tuple[str | None, str]:
    """Return the arguments for which `qualify_conversation_id` returns `stored_id`."""
    if not stored_id.startswith(TENANT_PREFIX):
        return None, stored_id
    tenant, _, conversation_id = stored_id.removeprefix(TENANT_PREFIX).partition(":")
    return tenant, conversation_id


def get_tenant(stored_conversation_id: str) -> str | None:
    return split_conversation_id(stored_conversation_id)[0]


def qualify_thread_id(tenant: str | None, thread_id: str) -> str:
    """Return the stored form of a `thread_id` that a graph passes to a subgraph. The tenant's stored ids are unchanged.

    Raises:
        InvalidPayload: `tenant` is None, and `thread_id` has the form of a tenant's stored id.
    """
    if tenant is None:
        return qualify_conversation_id(None, thread_id)
    prefix = TENANT_PREFIX + tenant
    return thread_id if thread_id.startswith((f"{prefix}:", f"{prefix}/")) else f"{prefix}/{thread_id}"


def qualify_key(tenant: str | None, digest: str) -> str:
    """Return the stored form of the digest of an idempotency key, a business key or a cache key."""
    return digest if tenant is None else hash_parts(TENANT_PREFIX + tenant, digest)


def qualify_namespace(tenant: str | None, namespace: tuple[str, ...]) -> tuple[str, ...]:
    """Return the stored form of a Store namespace. A tenant's has one more label, at its start.

    An empty prefix with no tenant also matches the tenants' namespaces, so a search must exclude `TENANT_PREFIX`.

    Raises:
        InvalidPayload: `tenant` is None, and `namespace` has the form of a tenant's stored namespace.
    """
    if tenant is not None:
        return (TENANT_PREFIX + tenant.replace(".", ":"), *namespace)  # The Store joins labels with periods.
    if namespace and namespace[0].startswith(TENANT_PREFIX):
        raise InvalidPayload(f"The Store namespace {namespace!r} has the reserved prefix '{TENANT_PREFIX}'.")
    return namespace
