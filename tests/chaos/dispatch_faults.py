"""Faults at the crash points of direct dispatch and eager start.

Each needs a message to act on, so an injection is repeated until it hits one. Only hits are logged.
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg

from tests.chaos.faults import start_with_retry
from tests.support import nats_proxy
from tests.support.fault_injection_proxy import TO_CLIENT, TO_SERVER

_CAPABILITY = "work"
_TAG_PREFIX = "order-"
"""The clients log the outcome of each execution with such a tag, so the checker sees the calls that were hit."""
_HIT_TIMEOUT_SECONDS = 60
"""The time for a kind's first hit once the other faults and the planned executions have ended."""
_MATCH_TIMEOUT_SECONDS = 3
_FENCE_EXPIRY_SECONDS = 7
"""A worker has forgotten a fenced token after this time."""
_MAX_COMMIT_DELAY_SECONDS = 12
"""An orchestrator closes a connection that is unresponsive for 15 s."""


def _poll_condition(condition, timeout_seconds=_MATCH_TIMEOUT_SECONDS):
    """Return the first truthy result of `condition()`, or its last result after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


class DispatchFaultInjector:
    """Each `_inject_` method returns the fields of the fault's log record, or None if it hit nothing."""

    def __init__(self, deployment, log, locks, kinds):
        """`locks` are those of the `FaultInjector`, so that no two faults act on the same process."""
        self._deployment, self._log, self._locks = deployment, log, locks
        self._interceptor = deployment.interceptor
        self._kinds = kinds
        self._kinds_awaiting_hit = set(kinds)

    def needs_traffic(self):
        """Return whether a kind of fault still waits for its first hit."""
        return bool(self._kinds_awaiting_hit)

    def run(self, seed, count_per_kind, duration_seconds, wait_until_idle):
        """Inject all kinds concurrently for `duration_seconds`, and then one at a time those that have hit nothing.

        Other faults hold the replicas' locks and cause backlogs, which disable direct dispatch for an unbounded time.
        """
        with ThreadPoolExecutor(len(self._kinds)) as pool:
            futures = [
                pool.submit(self._run_kind, kind, seed, count_per_kind, duration_seconds) for kind in self._kinds
            ]
        for future in futures:
            future.result()
        wait_until_idle()
        for kind in sorted(self._kinds_awaiting_hit):
            self._inject_until_hit(kind, time.monotonic() + _HIT_TIMEOUT_SECONDS)

    def _run_kind(self, kind, seed, count, duration_seconds):
        rng, period_start = random.Random(f"{seed}/{kind}"), time.monotonic()
        for offset in [(index + rng.uniform(0, 0.5)) * duration_seconds / count for index in range(count)]:
            time.sleep(max(period_start + offset - time.monotonic(), 0))
            self._inject_until_hit(kind, period_start + duration_seconds)

    def _inject_until_hit(self, kind, deadline):
        inject = getattr(self, f"_inject_{kind.replace('-', '_')}")
        while time.monotonic() < deadline:
            if (fields := inject()) is not None:
                self._write_fault(kind, **fields)
                self._kinds_awaiting_hit.discard(kind)
                return
            time.sleep(0.05)

    def _write_fault(self, kind, target="nats", started_at=None, pids=(), **fields):
        self._log.write("fault", kind=kind, target=target, started_at=started_at or time.time(), pids=pids, **fields)

    def _find_side(self, message):
        return 0 if message.proxy is self._deployment.proxies["nats", 0] else 1

    def _get_replica(self, name, side):
        return self._deployment.cluster.services[name][side]

    def _intercept_message(self, subject_pattern, content, direction, capability=_CAPABILITY):
        """Return the next matching message without delivering it, or None."""
        with self._interceptor.intercept_messages(
            subject_pattern, content, direction=direction, capability=capability, limit=1
        ) as rule:
            _poll_condition(lambda: rule.messages)
        return rule.messages[0] if rule.messages else None

    def _describe_hit(self, message, call_ids):
        """Return the log fields for a message that was intercepted on its worker's connection."""
        return {"calls": call_ids, "worker_pid": self._get_replica(_CAPABILITY, self._find_side(message)).pid}

    # Lost and late messages

    def _inject_lost_grant(self):
        message = self._intercept_message(nats_proxy.GRANT_SUBJECT, _TAG_PREFIX, TO_CLIENT)
        return message and self._describe_hit(message, [message.parse_payload()["grant"]["call"]])

    def _inject_late_grant(self):
        """Deliver a grant once its worker has fenced it, and again once the worker has forgotten the fence."""
        if not (message := self._intercept_message(nats_proxy.GRANT_SUBJECT, _TAG_PREFIX, TO_CLIENT)):
            return None
        grant = message.parse_payload()["grant"]
        fields = self._describe_hit(message, [grant["call"]])
        with self._interceptor.record_messages(nats_proxy.LEDGER_SYNC_SUBJECT, grant["token"]) as reports:
            if not _poll_condition(lambda: reports.messages, 5):
                return None
        message.deliver()
        time.sleep(_FENCE_EXPIRY_SECONDS)
        message.deliver()
        return fields

    def _inject_lost_reply(self):
        message = self._intercept_message(nats_proxy.REPLY_SUBJECT, _TAG_PREFIX, TO_SERVER)
        return message and self._describe_hit(
            message, [result["call"] for result in message.parse_payload()["results"]]
        )

    def _inject_lost_acknowledgement(self):
        return self._intercept_message(nats_proxy.ACKNOWLEDGEMENT_SUBJECT, "committed_tokens", TO_CLIENT) and {}

    def _inject_lost_start(self):
        return self._intercept_message(nats_proxy.START_SUBJECT, _TAG_PREFIX, TO_CLIENT, capability=None) and {}

    # Crashes

    @contextmanager
    def _try_lock_replica(self, name, side):
        """Yield the replica, or None if another fault is acting on it."""
        lock = self._locks[f"{name} {side}"]
        is_locked = lock.acquire(blocking=False)
        try:
            yield self._get_replica(name, side) if is_locked else None
        finally:
            if is_locked:
                lock.release()

    @contextmanager
    def _kill_replica(self, replica):
        """Keep `replica` dead during the block, and log that as a fault of the kind "kill"."""
        started_at, pid = time.time(), replica.pid
        replica.kill()
        yield
        failed_pids = start_with_retry(replica)
        self._write_fault("kill", replica.name, started_at, [pid, *failed_pids])

    def _inject_stale_credits(self):
        """Kill a worker, and repeat its last offer until an orchestrator sends it a grant."""
        with self._interceptor.record_messages(nats_proxy.OFFER_SUBJECT, capability=_CAPABILITY) as received_offers:
            if not (offer := self._intercept_message(nats_proxy.OFFER_SUBJECT, "", TO_SERVER)):
                return None
            offer.deliver()
            time.sleep(0.2)
        worker_id = offer.parse_payload()["worker"]
        copies = [message for message in received_offers.messages if message.payload == offer.payload]
        if not (copies and offer.parse_payload()["credits"]):
            return None

        def repeat_offer():
            for message in copies:
                message.deliver()
            return notices.messages

        with self._try_lock_replica(_CAPABILITY, self._find_side(offer)) as worker:
            if not worker:
                return None
            with (
                self._interceptor.record_messages(nats_proxy.UNDELIVERED_GRANT_SUBJECT + f".*{worker_id}") as notices,
                self._kill_replica(worker),
            ):
                _poll_condition(repeat_offer, 5)
        return {} if notices.messages else None

    @contextmanager
    def _hold_result_commit(self):
        """Hold an orchestrator's commit of a worker's reply. Yield the reply, the side and the rule, or else None."""
        if not (reply := self._intercept_message(nats_proxy.REPLY_SUBJECT, _TAG_PREFIX, TO_SERVER)):
            yield None
            return
        token = reply.parse_payload()["results"][0]["token"].encode()
        rules = [self._deployment.proxies["postgres", side].hold_traffic(token) for side in (0, 1)]
        reply.deliver()
        try:
            # If the orchestrator declines the result, the rule holds the ledger's statement instead.
            sides = _poll_condition(
                lambda: [side for side, rule in enumerate(rules) if b'"result_receipt"' in rule.intercepted_bytes], 0.5
            )
            for side, rule in enumerate(rules):
                if side not in sides:
                    rule.release()
            yield (reply, sides[0], rules[sides[0]]) if sides else None
        finally:
            for rule in rules:
                rule.release()

    def _inject_kill_with_uncommitted_result(self):
        with self._hold_result_commit() as held:
            if not held:
                return None
            reply, side, rule = held
            fields = self._describe_hit(reply, [reply.parse_payload()["results"][0]["call"]])
            with self._try_lock_replica("orchestrator", side) as orchestrator:
                if not orchestrator or rule.released_event.is_set():
                    return None
                with self._kill_replica(orchestrator):
                    rule.abort_connections()
        return fields

    def _inject_superseded_result(self):
        """Kill the worker whose result is being committed, and delay that commit until a retry has succeeded."""
        with self._hold_result_commit() as held:
            if not held:
                return None
            reply, side, rule = held
            call_id = reply.parse_payload()["results"][0]["call"]
            with (
                self._try_lock_replica("orchestrator", side) as orchestrator,
                self._try_lock_replica(_CAPABILITY, self._find_side(reply)) as worker,
            ):
                if not (orchestrator and worker):
                    return None
                with self._kill_replica(worker):
                    _poll_condition(
                        lambda: rule.released_event.is_set() or self._count_settled_attempts(call_id),
                        _MAX_COMMIT_DELAY_SECONDS,
                    )
                    is_hit = not rule.released_event.is_set() and self._count_settled_attempts(call_id) > 1
                    rule.release()
        return {} if is_hit else None

    def _count_settled_attempts(self, call_id):
        """Return the number of attempts of `call_id`, or 0 if it isn't settled or PostgreSQL is unavailable."""
        query = (
            "select json_array_length(receipt -> 'attempts') from recibo.calls where id = %s and settled_at is not null"
        )
        time.sleep(0.1)
        with suppress(psycopg.OperationalError):
            return sum(count for (count,) in self._deployment.cluster.execute_sql(query, call_id))
        return 0
