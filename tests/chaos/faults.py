"""Seeded fault injection. Faults can overlap, but not on the same process or connection."""

import os
import random
import shutil
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import redis

from recibo_contracts.errors import SetupError
from tests.support.waiting import wait_until

_FAULT_WEIGHTS = {
    "kill": 30,
    "stop": 22,
    "term": 8,
    "postgres": 5,
    "nats-wipe": 5,
    "redis-flush": 2,
    "disconnect": 16,
    "delay": 12,
    "deploy": 4,
}
_FREQUENT_TARGETS = ("api", "orchestrator", "ledger", "gateway", "work")
MAX_STOP_SECONDS = 9


def start_with_retry(process):
    """Start `process`, and retry while it fails to start because a server is unavailable.

    Return the pids of the failed starts. A worker can claim attempts before its start times out and it is stopped.
    """
    launched_pids = set()
    while True:
        with suppress(SetupError):
            process.start(cancelled=lambda: True)  # Launch it without waiting, because a failed start clears `pid`.
            launched_pids.add(process.pid)
            process.start()
            return launched_pids - {process.pid, None}


class FaultInjector:
    def __init__(self, deployment, log):
        self._deployment, self._log = deployment, log
        self.locks = defaultdict(threading.Lock)
        self.finished_count = 0

    def run(self, seed, count, duration_seconds, wait_for_progress):
        """`wait_for_progress(fraction)` delays the faults on a slow machine, so that they span all the executions."""
        rng = random.Random(f"{seed}/faults")
        # Every kind occurs first, so that a short run has them all. Core services get more faults than workers.
        kinds = [*_FAULT_WEIGHTS, *rng.choices(list(_FAULT_WEIGHTS), list(_FAULT_WEIGHTS.values()), k=count)][:count]
        names = [
            name for name in self._deployment.cluster.services for _ in range(3 if name in _FREQUENT_TARGETS else 1)
        ]
        remaining_names = defaultdict(list)
        with ThreadPoolExecutor(4) as pool:
            futures = []
            for index, kind in enumerate(kinds):
                time.sleep(duration_seconds / count * rng.uniform(0.2, 1.8))
                wait_for_progress(index / count)
                remaining_names[kind] = remaining_names[kind] or rng.sample(names, len(names))
                arguments = (
                    remaining_names[kind].pop(),
                    rng.choice(["postgres", "nats"]),
                    rng.randrange(2),
                    rng.random(),
                )
                futures.append(pool.submit(getattr(self, f"_inject_{kind.replace('-', '_')}"), *arguments))
            for future in futures:
                future.result()

    @contextmanager
    def _record_fault(self, kind, resource):
        """Lock `resource` and log the fault. Yield a set for the pids that the fault can disconnect from the ledger."""
        with self.locks[resource]:
            started_at, affected_pids = time.time(), set()
            yield affected_pids
            self._log.write(
                "fault", kind=kind, target=resource, started_at=started_at, pids=sorted(affected_pids - {None})
            )
            self.finished_count += 1

    @contextmanager
    def _lock_service(self, kind, name, side):
        """Yield the replica and the fault's set of affected pids."""
        service = self._deployment.cluster.services[name][side]
        with self._record_fault(kind, f"{name} {side}") as affected_pids:
            affected_pids.add(service.pid)
            yield service, affected_pids

    def _inject_kill(self, name, _server, side, severity):
        with self._lock_service("kill", name, side) as (service, affected_pids):
            service.kill()
            time.sleep(severity * 2)
            affected_pids.update(start_with_retry(service))

    def _inject_stop(self, name, _server, side, severity):
        with self._lock_service("stop", name, side) as (service, _):
            os.kill(service.pid, signal.SIGSTOP)
            time.sleep(1 + (MAX_STOP_SECONDS - 1) * severity**0.5)
            os.kill(service.pid, signal.SIGCONT)

    def _inject_term(self, name, _server, side, _severity):
        with self._lock_service("term", name, side) as (service, affected_pids):
            service.stop_child()
            affected_pids.update(start_with_retry(service))

    def _inject_deploy(self, _name, server, side, severity):
        with self._record_fault("deploy", "workspace"):
            self._deployment.release_next_version()
            for restarted_side in (side, 1 - side):
                self._inject_term("orchestrator", server, restarted_side, severity)

    def _inject_postgres(self, _name, _server, _side, severity):
        postgres = self._deployment.postgres
        with self._record_fault("postgres", "postgres"):
            os.kill(postgres.pid, signal.SIGQUIT)  # Immediate mode: no checkpoint, and recovery at the next start.
            wait_until(lambda: postgres.pid is None)
            time.sleep(severity * 3)
            postgres.start()

    def _inject_nats_wipe(self, _name, _server, _side, severity):
        with self._record_fault("nats-wipe", "nats"):
            self.wipe_nats(severity * 3)

    def wipe_nats(self, downtime_seconds=0):
        self._deployment.nats.kill()
        shutil.rmtree(self._deployment.nats.store_directory)
        time.sleep(downtime_seconds)
        self._deployment.nats.start()

    def _inject_redis_flush(self, *_):
        with self._record_fault("redis-flush", "redis"), redis.Redis.from_url(self._deployment.redis.url) as client:
            client.flushall()

    @contextmanager
    def _lock_proxy(self, kind, server, side):
        def list_affected_pids():
            return [replicas[side].pid for replicas in self._deployment.cluster.services.values() if server == "nats"]

        proxy = self._deployment.proxies[server, side]
        with self._record_fault(kind, f"link to {server} {side}") as affected_pids:
            affected_pids.update(list_affected_pids())
            yield proxy
            affected_pids.update(list_affected_pids())
            proxy.clear_faults()

    def _inject_disconnect(self, _name, server, side, severity):
        with self._lock_proxy("disconnect", server, side) as proxy:
            proxy.reject_new_connections()
            proxy.abort_connections()
            time.sleep(7 * severity**2)

    def _inject_delay(self, _name, server, side, severity):
        with self._lock_proxy("delay", server, side) as proxy:
            proxy.set_latency(0.02 + 0.6 * severity**2)
            time.sleep(3)
