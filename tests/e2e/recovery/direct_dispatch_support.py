"""The cluster of the direct dispatch and eager start tests.

Both paths are optimizations that a busy process declines. So a test repeats its setup with `repeat_until_hit` until the
path was taken, and makes its assertions on that trial.
"""

import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from recibo_cli.dev_server.infrastructure.servers import Nats
from recibo_cli.dev_server.services import get_nats_user
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.messaging.nats_users import build_user_permissions
from tests.support.cluster import CORE_SERVICES, SHORT_TIMEOUTS_ENV, Cluster
from tests.support.fault_injection_proxy import FaultInjectionProxy
from tests.support.nats_proxy import MessageInterceptor, NatsProxy
from tests.support.raw_nats_client import RawNatsClient
from tests.support.waiting import wait_until

FLOWS = Path(__file__).with_name("direct_dispatch_flows.py")
_WORKER_OPTIONS = {
    "work": {},
    "one-slot": {"concurrency": 1},
    "short-timeout": {},
    "rate-limited": {"rate": "100/s"},
    "pay": {},
    "pay-again": {},
    "pay-approved": {},
}
WORKER_LEASE_SECONDS = 8
"""A worker sends five heartbeats in this time, and keeps its lease while a test delays a few of them."""


class ProxiedCluster(Cluster):
    """A cluster whose services use their generated NATS users, and reach NATS and PostgreSQL through proxies."""

    def __init__(self, directory, postgres_url):
        self.nats = Nats(directory / "nats")
        workers = {
            name: (
                "effects" if name.startswith("pay") else "specialists",
                {"handler": f"flows:handle_{name.replace('-', '_')}", **options},
            )
            for name, options in _WORKER_OPTIONS.items()
        }
        super().__init__(directory / "workspace", postgres_url, self.nats.url, FLOWS, workers, SHORT_TIMEOUTS_ENV)
        self.nats.set_users(build_user_permissions(load_workspace(self.workspace_directory / "recibo.yaml")))
        self.interceptor = MessageInterceptor()
        self.nats_proxy = NatsProxy(self.nats.url, self.interceptor)
        self.postgres_proxies = {name: FaultInjectionProxy(self.postgres_url) for name in ("api", "orchestrator")}

    def add_replica(self, name, env=None):
        user_url = self.nats.get_user_url(get_nats_user(name if name in CORE_SERVICES else "specialist", name))
        service_env = {"RECIBO_NATS_URL": f"{user_url.rpartition(':')[0]}:{self.nats_proxy.port}"}
        if name in self.postgres_proxies:
            service_env["RECIBO_POSTGRES_URL"] = self.postgres_proxies[name].url
        if name == "ledger":
            service_env["RECIBO_LEASE"] = str(WORKER_LEASE_SECONDS)
        return super().add_replica(name, service_env | (env or {}))

    def publish_message(self, subject, payload):
        """Publish the bytes or JSON value `payload` as the NATS administrator."""
        with RawNatsClient(self.nats.url) as client:
            client.publish(subject, payload)
            client.flush()

    def clear_faults(self):
        self.interceptor.close_rules()
        for proxy in self.postgres_proxies.values():
            proxy.clear_faults()

    def count_runs(self, tag):
        return len(self.target.list_handler_requests(tag))


@contextmanager
def run_proxied_cluster(directory, postgres_url, service_names=()):
    """Yield a `ProxiedCluster` that runs `service_names` (by default, all services)."""
    cluster = ProxiedCluster(directory, postgres_url)
    with ExitStack() as stack:
        for resource in (cluster.nats, cluster.nats_proxy, *cluster.postgres_proxies.values(), cluster):
            stack.enter_context(resource)
        cluster.start(*service_names)
        yield cluster
    # A denied message would only add latency, so only the server's log reveals it.
    assert list_permission_violations(cluster) == []


def list_permission_violations(cluster):
    return [line for line in cluster.nats.log.path.read_text().splitlines() if "Violation" in line]


def repeat_until_hit(run_trial):
    """Call `run_trial(tag)` with a new tag each time, and return its first truthy result."""
    return wait_until(lambda: run_trial(uuid.uuid4().hex[:10]))
