import gc
import signal
import uuid

import psycopg
import pytest

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Nats
from recibo_cli.dev_server.services import ServiceProcess
from tests.support.cluster import Cluster
from tests.support.crash_scenarios import run_module_scenarios
from tests.support.forked_process import ForkedProcess
from tests.support.scheduling import SHARED_CLUSTER_DIRECTORIES, SLOW_PATHS, LongestFirstScheduling, NamespacePackage

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_xdist_make_scheduler(config, log):
    return LongestFirstScheduling(config, log) if config.getvalue("dist") == "loadfile" else None


def pytest_collect_directory(path, parent):
    if path in (parent.config.rootpath / directory for directory in SHARED_CLUSTER_DIRECTORIES):
        return NamespacePackage.from_parent(parent, path=path)
    return None


def pytest_itemcollected(item):
    if item.nodeid.startswith(SLOW_PATHS):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from traversing every imported framework, during collection and in each test."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Report the duration of a crash scenario's own steps, which ran during the setup of its module."""
    report = yield
    if call.when == "call" and (scenarios := item.funcargs.get("crash_scenarios")):
        report.duration = scenarios[item].duration
    return report


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """The PostgreSQL server that all tests share. A test that stops or corrupts a server starts its own."""
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        with psycopg.connect(server.url, autocommit=True) as connection:
            # Autovacuum starts a process for each database in each interval, and every finished cluster leaves one.
            connection.execute("alter system set autovacuum_naptime = '1h'")
            connection.execute("select pg_reload_conf()")
        yield server


@pytest.fixture(scope="session")
def nats(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture(scope="session")
def new_cluster(tmp_path_factory, postgres, nats):
    def create_cluster(flows, **options):
        return Cluster(tmp_path_factory.mktemp("cluster"), postgres.url, nats.url, flows, **options)

    return create_cluster


@pytest.fixture(scope="module")
def forked_services():
    """Fork the services of every `DevMesh` in the module, as a `Cluster` does (see `forked_process`)."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(ServiceProcess, "process_factory", ForkedProcess)
        yield


@pytest.fixture(scope="module")
def crash_scenarios(request, mesh):
    return run_module_scenarios(mesh, request.module, request.session.items)


@pytest.fixture
def tag():
    return uuid.uuid4().hex[:10]
