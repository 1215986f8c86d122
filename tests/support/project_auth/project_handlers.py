"""The `auth` of the test project. A token is `secret-IDENTITY`, followed by `+PERMISSION` for each permission."""

import threading

from langgraph_sdk import Auth

auth = Auth()
requests = []
slow_handler_started, slow_handler_may_return = threading.Event(), threading.Event()
FIELDS_BY_PERMISSION = {
    "officer": {"recibo_reviewer_roles": ["officer"]},
    "thread-officer": {"recibo_roles": ["officer"]},
    "operator": {"recibo_roles": ["operator"]},
    "acme": {"recibo_tenant": "acme"},
}


@auth.authenticate
def authenticate(authorization, headers, path_params, method):
    requests.append({"headers": headers, "path_params": path_params, "method": method})
    token = (authorization or "").removeprefix("Bearer ")
    if not token.startswith("secret-"):
        raise Auth.exceptions.HTTPException(401, f"{token} is unknown", {"WWW-Authenticate": "Project"})
    identity, *permissions = token.removeprefix("secret-").split("+")
    user = {"identity": identity, "permissions": permissions, "upstream": f"upstream-credential-of-{identity}"}
    if "crash" in permissions:
        raise ValueError(f"{token} {user['upstream']}")
    if "slow" in permissions:
        slow_handler_started.set()
        slow_handler_may_return.wait(60)
    for permission in permissions:
        user |= FIELDS_BY_PERMISSION.get(permission, {})
    return user


@auth.on
async def restrict_to_owner(ctx, value):
    if "denied" in ctx.permissions or ("reader" in ctx.permissions and ctx.action not in ("read", "search")):
        return False
    if "admin" in ctx.permissions:
        return None
    if "guest" in ctx.permissions:
        return {"guests": {"$contains": ctx.user.identity}}
    if ctx.resource == "store":
        value["namespace"] = (ctx.user.identity, *(value["namespace"] or ()))
        return None
    if ctx.action == "create_run":
        value["kwargs"]["config"].setdefault("configurable", {})["plan"] = "free"
    if ctx.action in ("create", "create_run"):
        value["metadata"]["owner"] = ctx.user.identity
    return {"owner": "nobody" if "revoked" in ctx.permissions else ctx.user.identity}
