import pytest

from recibo_testing.fake_provider.server import Provider
from tests.support.agents.helpers import BankMcpServer


@pytest.fixture(scope="session")
def bank(tmp_path_factory):
    bank = BankMcpServer(tmp_path_factory.mktemp("bank"))
    with bank.run_server("sse", "/sse"), bank.run_server("streamable-http", "/mcp"):
        yield bank


@pytest.fixture(scope="session")
def shared_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    shared_provider.script = lambda request: "Hello."
    shared_provider.requests.clear()
    return shared_provider
