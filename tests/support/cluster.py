"""An unsupervised mesh of `recibo serve` processes, with its own database and its own NATS subjects."""

import itertools
import json
import os
import shutil
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait as wait_for_readable
from pathlib import Path

import psycopg
import yaml

from recibo import Client
from recibo_cli.dev_server.environment import build_token_entry
from recibo_cli.dev_server.services import ServiceProcess
from recibo_contracts.http import ENDED
from recibo_contracts.messages import Subjects
from recibo_orchestrator.dispatch.credit_table import OFFER_TTL_SECONDS
from tests.support.fake_external_service import FakeExternalService
from tests.support.forked_process import ForkedProcess
from tests.support.waiting import wait_until

CORE_SERVICES = ("api", "orchestrator", "ledger")
ROLES_BY_PRINCIPAL = {
    "root": ["*"],
    "ana": ["officer"],
    "bo": ["officer"],
    "vic": ["viewer"],
    "sam": ["starter"],
    "olga": ["operator"],
}
# These are shorter than the defaults, so that recovery tests spend little time waiting.
SHORT_TIMEOUTS_ENV = {"RECIBO_LEASE": "3", "RECIBO_GUARD_GRACE": "1.5", "RECIBO_SHUTDOWN_GRACE": "3"}
# For tests that wait for no lease expiry: a process that stalls on a busy machine must not lose its lease.
LONG_LEASE_ENV = SHORT_TIMEOUTS_ENV | {"RECIBO_LEASE": "20"}


def create_test_database(server_url):
    name = f"t{uuid.uuid4().hex[:12]}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"create database {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"


class Cluster:
    """The services of one test workspace.

    `flows` is the path of a module of graphs (see `list_flow_names`), which can import `kit`. `workers` are the names
    of the `kit` handlers to declare, or a mapping from a name to `(section, entry)`.

    Services are forked (see `forked_process`), unless `cold_start` is true or their name is in `cold_services`.
    """

    def __init__(
        self, workspace_directory, postgres_url, nats_url, flows, workers=("work", "pay"), env=None, cold_start=False
    ):
        self.workspace_directory = Path(workspace_directory)
        self.cold_start = cold_start
        self.cold_services = set()
        self._orchestrator_pools = itertools.cycle((0, 1))
        self.name = f"t{uuid.uuid4().hex[:12]}"
        self.subjects = Subjects(self.name)
        self.postgres_url = create_test_database(postgres_url)
        self.nats_url = nats_url
        self.target = FakeExternalService()
        self.services = {}
        """The replicas of each service by service name, including those that have exited."""
        self._resources = ExitStack()
        self._clients = {}
        self._idle_connections = []
        if not isinstance(workers, dict):
            workers = {name: build_worker_entry(name) for name in workers}
        self.workspace = {"name": self.name, "specialists": {}, "effects": {}}
        self.workspace["flows"] = {
            name.replace("_", "-"): {"graph": f"flows:{name}"} for name in list_flow_names(flows)
        }
        for name, (section, entry) in workers.items():
            self.workspace[section][name] = entry
        self.workers = tuple(workers)
        self.workspace_directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(flows, self.workspace_directory / "flows.py")
        shutil.copy(Path(__file__).with_name("kit.py"), self.workspace_directory)
        self.save_workspace()
        tokens = [
            build_token_entry(name, f"token-{name}", roles).model_dump() for name, roles in ROLES_BY_PRINCIPAL.items()
        ]
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(("RECIBO_", "OTEL_"))}
        self.env |= {"RECIBO_POSTGRES_URL": self.postgres_url, "RECIBO_NATS_URL": nats_url}
        self.env |= {"RECIBO_API_TOKENS": json.dumps(tokens), "TARGET_URL": self.target.url}
        self.env |= SHORT_TIMEOUTS_ENV if env is None else env

    def __enter__(self):
        self._resources.enter_context(self.target)
        return self

    def __exit__(self, *error):
        for service in self.list_replicas():
            service.kill()
            service.stop()
        self._resources.close()
        for connection in self._idle_connections:
            connection.close()

    def save_workspace(self):
        (self.workspace_directory / "recibo.yaml").write_text(yaml.safe_dump(self.workspace))

    def list_replicas(self):
        return [service for replicas in self.services.values() for service in replicas]

    def add_replica(self, name, env=None):
        """Add a replica of the core service or worker `name`, and return it without starting it."""
        replicas = self.services.setdefault(name, [])
        process_directory = self.workspace_directory / ".processes" / f"{name}-{len(replicas)}"
        role = name if name in (*CORE_SERVICES, "gateway", "auth") else "specialist"
        has_interpreter_options = any(variable.startswith("PYTHON") for variable in env or ())
        env = self.env | (env or {})
        replicas.append(
            ServiceProcess(
                role,
                name,
                process_directory,
                log=process_directory / "log",
                workspace_directory=self.workspace_directory,
                env=env,
                shutdown_grace_seconds=5,
            )
        )
        if not (self.cold_start or name in self.cold_services or has_interpreter_options):
            replicas[-1].process_factory = self._fork_orchestrator if name == "orchestrator" else ForkedProcess
        if name == "gateway":  # Workers that are added later use the first gateway replica.
            self.env.setdefault("RECIBO_GATEWAY_URL", replicas[0].url)
        return replicas[-1]

    def _fork_orchestrator(self, command, **options):
        """Alternate between two hash seeds, so that a replay that depends on the order of a set still fails."""
        return ForkedProcess(command, pool_index=next(self._orchestrator_pools), **options)

    def start(self, *names, env=None):
        """Start a new replica of each service in `names` (by default, of all), and wait until they are ready."""
        services = [self.add_replica(name, env) for name in names or (*CORE_SERVICES, *self.workers)]
        self._start_replicas(services)
        return services[0] if len(services) == 1 else services

    def start_stopped_replicas(self):
        """Start every replica that has no running process."""
        self._start_replicas([service for service in self.list_replicas() if service.pid is None])

    def _start_replicas(self, services):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda service: service.start(), services))

    def get_replica(self, name):
        return self.services[name][0]

    def get_replica_by_pid(self, pid):
        return next(service for service in self.list_replicas() if service.pid == pid)

    def signal_replica(self, service, signal_number):
        os.kill(service.pid, signal_number)

    def suspend_replica(self, name):
        """Send SIGSTOP to the first replica of `name`, and return once no new work is assigned to it."""
        self.signal_replica(self.get_replica(name), signal.SIGSTOP)
        if name == "orchestrator":
            self.execute_sql("update recibo.leases set start_until = null")
        elif name in self.workers:
            time.sleep(OFFER_TTL_SECONDS)  # An orchestrator does not report which credits it holds.

    def kill_and_restart(self, name):
        """Send SIGKILL to the first replica of the service `name`, and start it again."""
        self.get_replica(name).kill()
        self.get_replica(name).start()

    def resume_replicas(self):
        for service in self.list_replicas():
            if service.pid:
                self.signal_replica(service, signal.SIGCONT)

    def get_client_for(self, principal):
        if principal not in self._clients:
            self._clients[principal] = self._resources.enter_context(
                Client(self.get_replica("api").url, f"token-{principal}")
            )
        return self._clients[principal]

    @property
    def client(self):
        return self.get_client_for("root")

    def start_flow(self, flow, **input):
        return self.client.start(flow, input).execution_id

    def wait_for_status(self, execution_id, *statuses):
        """Return the execution once its status is in `statuses`. Fail at once if it ends with another status."""

        # A long poll returns early only for an execution that has ended.
        wait_seconds = 1 if ENDED.issuperset(statuses) else 0

        execution = None

        def fetch_if_status_matches():
            nonlocal execution  # A failed wait shows the variables that its condition captures.
            execution = self.client.execution(execution_id, wait=wait_seconds)
            assert execution.status in statuses or not execution.ended_at, execution
            return execution if execution.status in statuses else None

        return wait_until(fetch_if_status_matches)

    def wait_for_output(self, execution_id):
        return self.wait_for_status(execution_id, "completed").output

    def fetch_calls(self, execution_id):
        return self.client.calls(execution_id, limit=1000).items

    def wait_for_questions(self, execution_id, count=1):
        """Return the execution's open questions once there are exactly `count`."""

        def fetch_if_count_matches():
            questions = self.client.questions(execution_id=execution_id).items
            return questions if len(questions) == count else None

        return wait_until(fetch_if_count_matches)

    def fetch_event_types(self, execution_id):
        return [event.type for event in self.client.events(execution_id, follow=False)]

    def wait_until_parked(self, execution_id):
        """Wait until no orchestrator owns the execution, and it is not runnable."""
        query = "select owner is null and not runnable and status = 'running' from recibo.executions where id = %s"
        wait_until(lambda: self.execute_sql(query, execution_id)[0][0])

    def execute_sql(self, query, *values):
        connection = self._acquire_connection()
        try:
            cursor = connection.execute(query, values or None)
            rows = cursor.fetchall() if cursor.description else []
        except BaseException:
            connection.close()
            raise
        self._idle_connections.append(connection)
        return rows

    def _acquire_connection(self):
        """Reuse an idle connection, unless the server has closed it, which makes its socket readable."""
        with suppress(IndexError):
            while wait_for_readable([connection := self._idle_connections.pop()], timeout=0):
                connection.close()
            return connection
        # A prepared statement would fail after a test changes the schema, or behind a transaction pooler.
        return psycopg.connect(self.postgres_url, autocommit=True, prepare_threshold=None)

    def read_service_logs(self):
        return "\n".join(service.log.path.read_text() for service in self.list_replicas() if service.log.path.exists())


def build_worker_entry(name, concurrency=64):
    entry = {"handler": f"kit:handle_{name.replace('-', '_')}", "concurrency": concurrency}
    return ("specialists" if name == "work" else "effects"), entry


def list_flow_names(flows):
    """Return the names of the `@flow` functions in the file `flows`. Each builds the graph of one flow."""
    lines = Path(flows).read_text().splitlines()
    return [
        line.removeprefix("def ").partition("(")[0]
        for previous_line, line in itertools.pairwise(lines)
        if previous_line == "@flow"
    ]
