import base64
import os
import shutil
from pathlib import Path

import pytest
import redis

from recibo._internal.span_content import CAPTURE_VARIABLE
from recibo_cli.dev_server.infrastructure.servers import Redis
from recibo_testing.conformance.span_collector import SpanCollector
from tests.support.cluster import CORE_SERVICES
from tests.support.gateway import helpers
from tests.support.gateway.providers import API_KEY_VARIABLE, PROVIDER_API_KEY, MultiFormatProvider


@pytest.fixture(scope="package")
def all_providers():
    with MultiFormatProvider() as providers:
        yield providers


@pytest.fixture
def providers(all_providers):
    all_providers.script = lambda request: "Hello."
    all_providers.requests.clear()
    return all_providers


@pytest.fixture(scope="package")
def collector():
    with SpanCollector() as collector:
        yield collector


@pytest.fixture(scope="package")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_client(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture(scope="package")
def mesh(new_cluster, all_providers, redis_server, collector):
    workers = {name: ("specialists", {"handler": f"flows:{name}"} | entry) for name, entry in helpers.WORKERS.items()}
    with (
        helpers.reserve_closed_port() as port,
        new_cluster(Path(__file__).with_name("flows.py"), workers=workers) as cluster,
    ):
        shutil.copytree(helpers.AGENTS_DIRECTORY, cluster.workspace_directory, dirs_exist_ok=True)
        for name in helpers.FRAMEWORKS:
            cluster.workspace["specialists"][name] = {"handler": f"by_{name}:handler"}
        cluster.workspace["engines"] = helpers.build_engine_configs(all_providers, port)
        cluster.workspace["flows"]["tokens"]["budget"] = {"tokens": helpers.BUDGET_TOKENS}
        cluster.workspace["flows"]["money"]["budget"] = {"usd": helpers.BUDGET_USD}
        cluster.save_workspace()
        cluster.env["RECIBO_ENCRYPTION_KEYS"] = base64.b64encode(os.urandom(32)).decode()
        cluster.env["RECIBO_LEASE"] = "5"  # A worker that stalls for most of its lease loses the tokens that tests use.
        cluster.env |= {"RECIBO_LOG_LEVEL": "debug", "OTEL_EXPORTER_ZIPKIN_ENDPOINT": collector.url}
        env = {API_KEY_VARIABLE: PROVIDER_API_KEY, "WRONG_KEY": helpers.WRONG_KEY, "RECIBO_REDIS_URL": redis_server.url}
        cluster.cold_services = set(workers)  # A test reads a worker's environment with psutil.
        cluster.add_replica("gateway", env)
        cluster.add_replica("gateway", env | {CAPTURE_VARIABLE: "span_only"})
        for name in (*CORE_SERVICES, *workers):
            cluster.add_replica(name)
        cluster.start_stopped_replicas()
        yield cluster


@pytest.fixture
def start_attempt(mesh, providers):
    """Return a function that starts an attempt, which runs until its gate opens or the test ends."""
    attempts = []

    def start_attempt(*arguments, **options):
        attempts.append(helpers.start_blocked_attempt(mesh, *arguments, **options))
        return attempts[-1]

    yield start_attempt
    for attempt in attempts:
        attempt.gate.open()


@pytest.fixture
def attempt(start_attempt):
    return start_attempt()
