"""A cluster for each test module, and real `langgraph_sdk` clients. The module's `FLOWS` is the path of its graphs.

A module may also set `WORKERS`, the `kit` handlers to start, `ENV`, which is added to the services' environment, and
`EXTRA_ROLES_BY_PRINCIPAL`.
"""

import contextlib
import json

import pytest
from langgraph_sdk import get_sync_client

from recibo_cli.dev_server.environment import build_token_entry
from tests.support.cluster import LONG_LEASE_ENV


@pytest.fixture(scope="module")
def mesh(request, new_cluster):
    workers, env = getattr(request.module, "WORKERS", ()), getattr(request.module, "ENV", {})
    with new_cluster(request.module.FLOWS, workers=workers, env=LONG_LEASE_ENV | env) as cluster:
        tokens = json.loads(cluster.env["RECIBO_API_TOKENS"])
        for name, roles in getattr(request.module, "EXTRA_ROLES_BY_PRINCIPAL", {}).items():
            tokens.append(build_token_entry(name, f"token-{name}", roles).model_dump())
        cluster.env["RECIBO_API_TOKENS"] = json.dumps(tokens)
        cluster.start()
        yield cluster


@pytest.fixture(scope="module")
def connect(mesh):
    """A function that returns the SDK's client for one of the principals in `ROLES_BY_PRINCIPAL`."""
    clients = {}
    with contextlib.ExitStack() as stack:

        def get_client(principal):
            if principal not in clients:
                client = get_sync_client(url=mesh.get_replica("api").url, api_key=f"token-{principal}", timeout=60)
                clients[principal] = stack.enter_context(client)
            return clients[principal]

        yield get_client


@pytest.fixture(scope="module")
def sdk(connect):
    """The SDK's client with all roles."""
    return connect("root")
