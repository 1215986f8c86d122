"""Outages of NATS, PostgreSQL and Redis while the services keep running."""

import shutil
import signal
import time

import pytest
import redis

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Nats, Redis
from tests.e2e.recovery.support import (
    FLOWS,
    LEASE_SECONDS,
    BackgroundLoad,
    assert_exits_cleanly,
    assert_new_flow_completes,
    assert_paid_once,
    start_blocked_call,
)
from tests.support.cluster import SHORT_TIMEOUTS_ENV, Cluster
from tests.support.probes import fetch_probe_status
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("servers")
    with (
        Postgres(directory / "postgres") as postgres,
        Nats(directory / "nats") as nats,
        Redis(directory / "redis") as cache,
    ):
        yield {"postgres": postgres, "nats": nats, "redis": cache}


@pytest.fixture(scope="module")
def cluster(servers, tmp_path_factory):
    urls, env = (
        (servers["postgres"].url, servers["nats"].url),
        SHORT_TIMEOUTS_ENV | {"RECIBO_REDIS_URL": servers["redis"].url},
    )
    with Cluster(tmp_path_factory.mktemp("mesh"), *urls, FLOWS, ("work", "pay", "pay-approved"), env) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def mesh(cluster, servers):
    """Yield a ready cluster, then check for unexpected exceptions. No service is restarted during a test."""
    for server in servers.values():
        server.start()
    cluster.start_stopped_replicas()
    wait_until(lambda: all(fetch_probe_status(service, "/readyz") == 200 for service in cluster.list_replicas()))
    yield cluster
    assert "Traceback" not in cluster.read_service_logs()


def assert_no_lease_expired(mesh, execution_id):
    assert [attempt.outcome for attempt in mesh.fetch_calls(execution_id)[0].history] == ["succeeded"]
    assert "execution.taken_over" not in mesh.fetch_event_types(execution_id)


def test_executions_complete_after_nats_loses_its_storage(mesh, servers):
    nats = servers["nats"]
    with BackgroundLoad(mesh) as load:
        nats.kill()
        shutil.rmtree(nats.store_directory)
        nats.start()
        load.wait_for_progress()


@pytest.mark.parametrize(
    "seconds",
    [LEASE_SECONDS + 1, pytest.param(130, marks=[pytest.mark.slow, pytest.mark.timeout(300)])],
    ids=["short", "long"],
)
def test_services_are_not_ready_while_nats_is_down_and_then_resume(mesh, servers, tag, seconds):
    running_id, handler_gate = start_blocked_call(mesh, f"{tag}-running", "pay")
    servers["nats"].kill()
    wait_until(lambda: all(fetch_probe_status(service, "/readyz") == 503 for service in mesh.list_replicas()))
    handler_gate.open()
    accepted_id = mesh.start_flow("work-then-pay", tag=tag, value=tag)
    time.sleep(seconds)
    assert {
        (fetch_probe_status(service, "/healthz"), fetch_probe_status(service, "/readyz"))
        for service in mesh.list_replicas()
    } == {(200, 503)}

    servers["nats"].start()
    assert_paid_once(mesh, accepted_id, tag)
    assert mesh.wait_for_output(running_id)["result"]["serial"] == handler_gate.blocked_request.serial
    assert_no_lease_expired(mesh, running_id)


def test_an_approval_is_accepted_after_postgres_restarts(mesh, servers, tag):
    execution_id = mesh.start_flow("work-then-pay", tag=tag, value=tag, name="pay-approved")
    (question,) = mesh.wait_for_questions(execution_id)
    mesh.wait_until_parked(execution_id)
    servers["postgres"].stop_child()
    servers["postgres"].start()
    mesh.get_client_for("ana").approve(question.id)
    assert_paid_once(mesh, execution_id, tag)


def test_no_work_is_lost_and_no_lease_expires_when_postgres_crashes_under_load(mesh, servers, tag):
    running_id, handler_gate = start_blocked_call(mesh, tag, "pay")
    with BackgroundLoad(mesh) as load:
        servers["postgres"].kill()
        # A busy PostgreSQL backend keeps running briefly after the kill.
        wait_until(lambda: fetch_probe_status(mesh.get_replica("ledger"), "/readyz") == 503)
        time.sleep(LEASE_SECONDS)
        servers["postgres"].start()
        load.wait_for_progress()
    time.sleep(LEASE_SECONDS)  # Wait until the ledger's post-outage grace period ends.
    handler_gate.open()
    assert mesh.wait_for_output(running_id)["result"]["serial"] == handler_gate.blocked_request.serial
    assert_no_lease_expired(mesh, running_id)


def test_nothing_is_lost_when_redis_is_flushed_and_then_dies(mesh, servers):
    with BackgroundLoad(mesh) as load, redis.Redis.from_url(servers["redis"].url) as cache:
        cache.flushall()
        load.wait_for_progress()
        servers["redis"].kill()
        load.wait_for_progress()
    assert_new_flow_completes(mesh)
    assert {fetch_probe_status(service, "/readyz") for service in mesh.list_replicas()} == {200}


def test_services_stop_cleanly_while_their_servers_are_down(mesh, servers, tag):
    start_blocked_call(mesh, tag, "work")
    for server in servers.values():
        server.kill()
    for service in mesh.list_replicas():
        mesh.signal_replica(service, signal.SIGTERM)
    for service in mesh.list_replicas():
        assert_exits_cleanly(service)
