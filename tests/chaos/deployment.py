"""Two replicas of every service, with default settings. Each side (0 or 1) has its own proxies to the servers."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Nats, Redis
from recibo_testing.fake_provider.server import Provider
from tests.chaos.agent_cases import GRAPHS, build_model_reply
from tests.chaos.faults import start_with_retry
from tests.chaos.flow_control_checks import CONCURRENCY_LIMITS, RATE_LIMITS
from tests.chaos.specialist_checks import SPECIALIST_FLOW
from tests.chaos.specialist_model import SpecialistModel
from tests.support.cluster import CORE_SERVICES, Cluster
from tests.support.fault_injection_proxy import FaultInjectionProxy
from tests.support.nats_proxy import MessageInterceptor, NatsProxy

EFFECTS = ("pay", "pay-again", "pay-lookup", "pay-approved", "pay-quorum", "pay-throttled", "undo")
EVENTS = [
    *(f"execution.{name}" for name in ("accepted", "retried", "moved", "undone", "completed", "failed", "cancelled")),
    *("question.opened", "question.voted", "call.in_doubt", "call.completed"),
]


def _build_worker_entry(name):
    entry = {"handler": f"flows:handle_{name.replace('-', '_')}"}
    if name in CONCURRENCY_LIMITS:
        entry["max_concurrency"] = CONCURRENCY_LIMITS[name]
    if name in RATE_LIMITS:
        entry["rate"] = f"{RATE_LIMITS[name]}/s"
    return "effects" if name in EFFECTS else "specialists", entry


WORKERS = {name: _build_worker_entry(name) for name in ("limited", *EFFECTS)}
_PAYING_SPECIALIST_HANDLERS = {"work": "paying_specialist:handle_work", "agno-work": "agno_specialist:handle_agno_work"}
_WORKSPACE_MODULES = ("agent_flows.py", "paying_specialist.py", "agno_specialist.py")


def _build_paying_specialist_entry(name):
    return "specialists", {"handler": _PAYING_SPECIALIST_HANDLERS[name], "effects": ["pay", "pay-approved", "undo"]}


@dataclass
class Deployment:
    cluster: Cluster
    postgres: Postgres
    nats: Nats
    redis: Redis
    proxies: dict
    interceptor: MessageInterceptor
    version: int = 0

    def release_next_version(self):
        """Write the next version of the flow `moving`. An orchestrator serves it from its next start."""
        self.version += 1
        graphs = {str(number): f"flows:moving.v{number}" for number in range(1, self.version + 1)}
        version, graph = graphs.popitem()
        self.cluster.workspace["flows"]["moving"] = {"graph": graph, "version": version, "draining": graphs}
        self.cluster.save_workspace()


@contextmanager
def run_deployment(output_directory, external_service, receiver, target_log, retention, paying_specialists, cold_start):
    workers = {name: _build_paying_specialist_entry(name) for name in paying_specialists} | WORKERS
    with ExitStack() as stack:
        postgres, nats, redis = (
            stack.enter_context(server_class(output_directory / server_class.role))
            for server_class in (Postgres, Nats, Redis)
        )
        env = {"TARGET_URL": external_service.url, "RECIBO_REDIS_URL": redis.url, "SINK_SECRET": receiver.secret}
        cluster = Cluster(
            output_directory / "mesh",
            postgres.url,
            nats.url,
            Path(__file__).with_name("flows.py"),
            workers,
            env | {"AGNO_TELEMETRY": "false"},
            cold_start=cold_start,
        )
        urls = {"postgres": cluster.postgres_url, "nats": nats.url}
        interceptor, proxies = MessageInterceptor(), {}
        for side in (0, 1):
            proxies["postgres", side] = stack.enter_context(FaultInjectionProxy(urls["postgres"]))
            proxies["nats", side] = stack.enter_context(NatsProxy(urls["nats"], interceptor))
        stack.enter_context(cluster)
        provider = stack.enter_context(Provider(build_model_reply))
        specialist_provider = stack.enter_context(Provider(SpecialistModel(target_log).build_reply))
        for file_name in _WORKSPACE_MODULES:
            shutil.copy(Path(__file__).with_name(file_name), cluster.workspace_directory)
        cluster.workspace["flows"][SPECIALIST_FLOW] = {"graph": "paying_specialist:graph"}
        cluster.workspace["flows"] |= {flow: {"graph": graph} for flow, graph in GRAPHS.items()}
        cluster.workspace["engines"] = {"echo": provider.engine | {"requests_per_minute": 100_000, "cache": 60}}
        # A cache would hide a response that the gateway fails to replay.
        cluster.workspace["engines"]["uncached"] = specialist_provider.engine
        sink = {"webhook": receiver.url, "secret_env": "SINK_SECRET", "events": EVENTS, "timeout": 2}
        schedule = {"flow": "scheduled", "cron": "* * * * * *", "overlap": "allow"}
        cluster.workspace |= {"sinks": {"hook": sink}, "schedules": {"every-second": schedule}}
        cluster.workspace |= {"fairness": "tenant", "retention": retention}
        deployment = Deployment(cluster, postgres, nats, redis, proxies, interceptor)
        deployment.release_next_version()
        side_environments = [
            {f"RECIBO_{server.upper()}_URL": proxies[server, side].url for server in urls} for side in (0, 1)
        ]
        gateway_urls = [cluster.add_replica("gateway", side_env).url for side_env in side_environments]
        for side_env, gateway_order in zip(side_environments, (gateway_urls, gateway_urls[::-1]), strict=True):
            for name in (*CORE_SERVICES, *workers):
                cluster.add_replica(
                    name, side_env | {"GATEWAYS": " ".join(gateway_order), "RECIBO_GATEWAY_URL": gateway_order[0]}
                )
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(start_with_retry, cluster.list_replicas()))
        yield deployment
