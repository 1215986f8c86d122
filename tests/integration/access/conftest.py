import json
from pathlib import Path
from unittest import mock

import httpx
import pytest

from recibo_api.app import ApiApplication
from recibo_cli.dev_server.environment import build_token_entry
from tests.support.api.access_table import TOKENS
from tests.support.audit.helpers import AUDIT_KEY
from tests.support.cluster import LONG_LEASE_ENV, ROLES_BY_PRINCIPAL

EXTRA_ROLES_BY_PRINCIPAL = {
    "eve": ["starter"],
    "cy": ["starter", "officer"],
    "webhook": ["starter", "viewer"],
    "bot": ["starter", "integration"],
    "guest": ["guest"],
    "parent-viewer": ["viewer:parent"],
    "parent-officer": ["officer:supervisor"],
    "echo-bot": ["starter", "viewer", "integration:echo"],
}


@pytest.fixture(scope="module")
def applications():
    """The applications that the API has built. The OpenAPI document omits the routes of other protocols."""
    applications = []

    def build_application(*arguments, **options):
        applications.append(ApiApplication(*arguments, **options))
        return applications[-1]

    with mock.patch("recibo_api.main.ApiApplication", build_application):
        yield applications


@pytest.fixture
def application(mesh, applications):
    return applications[0]


@pytest.fixture(scope="module")
def mesh(new_cluster, applications):
    with new_cluster(
        Path(__file__).with_name("flows.py"), workers=("work", "pay-approved", "pay"), env=LONG_LEASE_ENV
    ) as cluster:
        tokens = [
            build_token_entry(name, f"token-{name}", roles)
            for name, roles in (ROLES_BY_PRINCIPAL | EXTRA_ROLES_BY_PRINCIPAL).items()
        ]
        tokens += (
            build_token_entry(token.name, f"token-{kind}", token.roles, token.tenant) for kind, token in TOKENS.items()
        )
        cluster.env |= {"RECIBO_API_TOKENS": json.dumps([token.model_dump() for token in tokens])}
        cluster.env |= {"RECIBO_MCP_WAIT": "0.01", "RECIBO_AUDIT_KEYS": AUDIT_KEY}
        cluster.workspace["expose"] = ["waits", "work"]
        cluster.workspace["schedules"] = {"yearly": {"flow": "waits", "cron": "0 0 29 2 *", "tenant": "acme"}}
        cluster.save_workspace()
        cluster.start()
        yield cluster


@pytest.fixture(scope="module")
def api(mesh):
    with httpx.Client(base_url=f"{mesh.get_replica('api').url}/v1", timeout=30, trust_env=False) as client:
        yield client
