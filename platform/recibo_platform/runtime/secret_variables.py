"""Defines which service roles may read each secret environment variable."""

import contextlib
import os
from collections.abc import Iterator

from recibo_contracts.config.workspace import DEFAULT_API_KEY_VARIABLES, Workspace
from recibo_platform.messaging.nats_users import CORE_USERS
from recibo_platform.observability.logging import log

WORKER_ROLES = ("specialist", "effect")
ROLES_BY_SECRET = {
    "RECIBO_NATS_URL": (*CORE_USERS, *WORKER_ROLES),
    "RECIBO_POSTGRES_URL": ("api", "orchestrator", "ledger", "gateway"),
    "RECIBO_ENCRYPTION_KEYS": ("api", "orchestrator", "ledger", "gateway"),
    "RECIBO_AUDIT_KEYS": ("api", "ledger"),
    "RECIBO_REDIS_URL": ("gateway",),
    "RECIBO_API_TOKENS": ("api",),
    "RECIBO_TOKEN": (),
}


def is_setting_allowed(role: str, name: str) -> bool:
    """Return whether `role` may read the variable `name`. Like `Settings`, the comparison ignores case."""
    return role in ROLES_BY_SECRET.get(name.upper(), (role,))


def get_forbidden_variables(role: str, workspace: Workspace) -> set[str]:
    """Return the workspace's variables that `role` must not hold.

    The providers' keys belong to the gateway, the sinks' variables to the orchestrator, and the outboxes' URLs to
    the API.
    """
    variables_by_role: dict[str, set[str | None]] = {
        "api": {outbox.url_env for outbox in workspace.outboxes.values()},
        "gateway": {engine.api_key_variable for engine in workspace.engines.values()},
        "orchestrator": {name for sink in workspace.sinks.values() for name in (sink.secret_env, sink.webhook_env)},
    }
    restricted = set().union(
        *variables_by_role.values(), DEFAULT_API_KEY_VARIABLES.values() if role in WORKER_ROLES else ()
    )
    return {name for name in restricted - variables_by_role.get(role, set()) if name}


@contextlib.contextmanager
def discard_imported_secrets(role: str, workspace: Workspace) -> Iterator[None]:
    """On exit, unset other services' secrets that the block has set. Importing CrewAI loads all of `.env`."""
    names_before = set(os.environ)
    yield
    forbidden = get_forbidden_variables(role, workspace)
    for name in sorted(os.environ.keys() - names_before):
        if name in forbidden or not is_setting_allowed(role, name):
            del os.environ[name]
            log.warning("an import set a variable that this service must not hold, so it was unset", variable=name)
