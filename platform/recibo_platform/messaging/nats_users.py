"""A workspace's NATS users. Their permissions come from nats_permissions.json, which the Helm chart also reads."""

import hashlib
import json
import re
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from recibo_contracts.config.workspace import Workspace

CORE_USERS = ("api", "orchestrator", "ledger")
type PermissionsByUser = dict[str, dict[str, Any]]
"""NATS permissions, keyed by username."""


def get_worker_username(capability: str) -> str:
    return f"worker-{capability}"


def build_user_permissions(workspace: Workspace) -> PermissionsByUser:
    """Return the permissions of each core service's user, and of one user for each worker."""
    template = files(__package__).joinpath("nats_permissions.json").read_text()
    template = template.replace("{workspace}", workspace.name)
    users = {role: json.loads(template)[role] for role in CORE_USERS}
    for name in workspace.workers:
        users[get_worker_username(name)] = json.loads(template.replace("{capability}", name))["worker"]
    return users


def get_password_variable(user: str) -> str:
    """Return the name of the environment variable with the password of `user`, as the Helm chart computes it.

    A username that must be normalized gets a hash suffix, so that two users never share a password.
    """
    if len(user) > 63 or not re.fullmatch(r"[a-z0-9-]*[a-z0-9]", user):
        slug = re.sub(r"[^a-z0-9]+", "-", user.lower())[:56].removesuffix("-")
        user = f"{slug}-{hashlib.sha256(user.encode()).hexdigest()[:6]}"
    return f"PASSWORD_{user.upper().replace('-', '_')}"


def render_authorization_block(users: PermissionsByUser, format_password: Callable[[str], str]) -> str:
    """Render the `authorization` block of a NATS server configuration.

    Args:
        users: The permissions of each user.
        format_password: Returns a user's password in configuration syntax: a quoted string or `$NAME`.
    """
    entries = "".join(
        f'    {{\n      user: "{user}"\n      password: {format_password(user)}\n'
        f"      permissions: {json.dumps(permissions)}\n    }}\n"
        for user, permissions in sorted(users.items())
    )
    return f"authorization {{\n  users: [\n{entries}  ]\n}}\n"
