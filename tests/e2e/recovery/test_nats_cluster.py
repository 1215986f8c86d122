"""A three-server NATS cluster that loses one server at a time. NATS_SERVER overrides the server executable."""

import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from recibo_cli.dev_server.infrastructure.servers import ADMIN_USER, SERVER_ENV, Nats
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST
from tests.e2e.recovery.support import FLOWS, BackgroundLoad
from tests.support.cluster import Cluster
from tests.support.raw_nats_client import RawNatsClient
from tests.support.waiting import wait_until


class NatsClusterNode(Nats):
    password = "cluster-secret"
    peers = ()

    def ensure_executable(self):
        return Path(os.environ.get("NATS_SERVER") or super().ensure_executable())

    def launch_process(self):
        routes = ", ".join(f'"nats://{LOOPBACK_HOST}:{peer.ports["route"]}"' for peer in self.peers)
        (self.directory / "nats.conf").write_text(
            f'server_name: {self.directory.name}\nlisten: "{LOOPBACK_HOST}:{self.port}"\njetstream '
            f"{{ store_dir: store }}\n"
            f'authorization {{ user: "{ADMIN_USER}", password: "{self.password}" }}\n'
            f'cluster {{ name: test, listen: "{LOOPBACK_HOST}:{self.ports["route"]}", routes: [{routes}] }}\n'
        )
        self.spawn_child([self.ensure_executable(), "--config", "nats.conf"], cwd=self.directory, env=SERVER_ENV)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    nodes = [NatsClusterNode(tmp_path_factory.mktemp("node")) for _ in range(3)]
    with ExitStack() as stack:
        for node in nodes:
            node.peers = nodes
            stack.callback(node.stop)
            stack.callback(node.kill)
        yield nodes


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, postgres, nodes):
    """Start the mesh while one of the three servers is down."""
    for node in nodes:
        node.start()
    with RawNatsClient(nodes[0].url) as nats_client:
        wait_until(lambda: "error" not in nats_client.request("$JS.API.INFO"))
    nodes[2].stop_child()
    env = {"RECIBO_CONNECT_TIMEOUT": "60"}  # The servers may have to elect a leader.
    with Cluster(
        tmp_path_factory.mktemp("mesh"), postgres.url, ",".join(node.url for node in nodes), FLOWS, env=env
    ) as mesh:
        mesh.start()
        yield mesh


@pytest.fixture
def leader(mesh, nodes):
    """Wait until all three servers have a current replica of the stream, and return the leader."""
    for node in nodes:
        node.start()
    with RawNatsClient(nodes[0].url) as nats_client:

        def get_leader_if_replicated():
            group = nats_client.fetch_stream_info(mesh).get("cluster", {})
            return [replica["current"] for replica in group.get("replicas", ())] == [True, True] and group.get("leader")

        name = wait_until(get_leader_if_replicated, 100)
    return next(node for node in nodes if node.directory.name == name)


@pytest.mark.slow
def test_a_stream_created_while_a_server_was_down_gets_three_replicas_and_survives_losing_one(mesh, nodes, leader):
    with BackgroundLoad(mesh) as load:
        next(node for node in nodes if node is not leader).kill()
        load.wait_for_progress()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_executions_complete_when_the_stream_leader_is_lost(mesh, leader, signal_number):
    with BackgroundLoad(mesh) as load:
        mesh.signal_replica(leader, signal_number)
        load.wait_for_progress()
    leader.kill()
