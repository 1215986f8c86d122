"""Restores a copy of the data directory without `recibo restored`, on a server whose WAL functions raise errors."""

import psycopg
import pytest

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Nats
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.messaging.nats_users import build_user_permissions, get_worker_username
from tests.support.cluster import CORE_SERVICES, Cluster
from tests.support.effects.helpers import build_step, count_requests_and_effects, wait_for_matching_call
from tests.support.operations.helpers import FLOWS_PATH, start_steps_flow, suspend_services
from tests.support.operations.snapshots import create_snapshot, disable_wal_functions, restore_snapshot

# `pay` is claimed from its queue, and `pay-again` can be granted directly.
EFFECTS = ("pay", "pay-again")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(scope="module")
def nats_server(tmp_path_factory):
    return Nats(tmp_path_factory.mktemp("nats"))


@pytest.fixture(scope="module")
def mesh(server, nats_server, tmp_path_factory):
    mesh = Cluster(tmp_path_factory.mktemp("mesh"), server.url, nats_server.url, FLOWS_PATH, EFFECTS)
    disable_wal_functions(mesh.postgres_url)
    nats_server.set_users(build_user_permissions(load_workspace(mesh.workspace_directory / "recibo.yaml")))
    with nats_server, mesh:
        for name in (*CORE_SERVICES, *EFFECTS):
            user = name if name in CORE_SERVICES else get_worker_username(name)
            mesh.add_replica(name, {"RECIBO_NATS_URL": nats_server.get_user_url(user)})
        mesh.start_stopped_replicas()
        yield mesh
    assert "Violation" not in nats_server.log.path.read_text()


def test_every_service_connects_without_the_wal_functions(mesh, tag):
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        mesh.execute_sql("select pg_current_wal_lsn()")
    mesh.start("gateway").stop()
    del mesh.services["gateway"]
    mesh.wait_for_output(start_steps_flow(mesh, build_step("pay", tag)))
    assert count_requests_and_effects(mesh, tag) == (1, 1)


@pytest.mark.parametrize("is_restarted", [False, True], ids=["running", "restarted"])
def test_a_restored_snapshot_repeats_no_effect(mesh, server, nats_server, tag, is_restarted):
    execution_ids = {}
    for effect in EFFECTS:
        execution_id = start_steps_flow(mesh, build_step("wait_for"), build_step(effect, f"{tag}/{effect}"))
        wait_for_matching_call(mesh, execution_id, kind="signal")
        execution_ids[f"{tag}/{effect}"] = execution_id
    signalled_ids = list(execution_ids.values())
    # In the snapshot, every execution can reach its effect as soon as the server starts.
    with suspend_services(mesh, "pay"):
        execution_ids[f"{tag}/queued"] = queued_id = start_steps_flow(mesh, build_step("pay", f"{tag}/queued"))
        wait_for_matching_call(mesh, queued_id, state="pending")
        mesh.suspend_replica("orchestrator")
        for execution_id in signalled_ids:
            mesh.client.signal(execution_id, "go", "on")
        create_snapshot(server)
    for execution_id in execution_ids.values():
        mesh.wait_for_output(execution_id)

    if is_restarted:  # Only the mark on the disk of NATS survives.
        for replica in mesh.list_replicas():
            replica.kill()
        nats_server.kill()
        nats_server.start()
    restore_snapshot(server)
    mesh.start_stopped_replicas()

    for effect_tag, execution_id in execution_ids.items():
        call = wait_for_matching_call(mesh, execution_id, state="in_doubt")
        assert [attempt.category for attempt in call.history] == ["restored"]
        assert count_requests_and_effects(mesh, effect_tag) == (1, 1)
        ((restore_times,),) = mesh.execute_sql("select restores from recibo.executions where id = %s", execution_id)
        assert len(restore_times) == 1
    mesh.wait_for_output(start_steps_flow(mesh, build_step("pay", tag)))
