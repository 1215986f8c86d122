"""A cluster for each module, and clients for its project's users."""

import contextlib

import httpx
import pytest
from langgraph_sdk import get_sync_client

from recibo import Client
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.project_auth.project import start_project


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with start_project(new_cluster, LONG_LEASE_ENV, workers=("pay-approved",)) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def send(mesh):
    """A function that sends an HTTP request as a project's user, such as `alice+admin`."""
    with httpx.Client(base_url=mesh.get_replica("api").url, timeout=60) as client:

        def send_request(user, method, path, body=None, headers=None):
            default_headers = {"Authorization": f"Bearer secret-{user}", "A2A-Version": "1.0"}
            default_headers["Accept"] = "application/json, text/event-stream"
            return client.request(method, path, json=body, headers=default_headers | (headers or {}))

        yield send_request


@pytest.fixture(scope="module")
def connect_v1(mesh):
    """A function that returns Recibo's client for a project's user."""
    with contextlib.ExitStack() as stack:
        yield lambda user: stack.enter_context(Client(mesh.get_replica("api").url, f"secret-{user}"))


@pytest.fixture(scope="module")
def connect(mesh):
    """A function that returns the LangGraph SDK's client for a project's user."""

    def create_client(user):
        headers = {"Authorization": f"Bearer secret-{user}"}
        return get_sync_client(url=mesh.get_replica("api").url, api_key=None, headers=headers, timeout=60)

    with contextlib.ExitStack() as stack:
        yield lambda user: stack.enter_context(create_client(user))
