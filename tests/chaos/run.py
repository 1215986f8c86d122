"""One chaos run, from starting the servers to checking the logs."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from tests.chaos.api_client import RetryingApiClient
from tests.chaos.checker import Checker
from tests.chaos.clients import Clients
from tests.chaos.deployment import run_deployment
from tests.chaos.dispatch_checks import DISPATCH_FAULT_KINDS
from tests.chaos.dispatch_faults import DispatchFaultInjector
from tests.chaos.faults import FaultInjector
from tests.chaos.faulty_external_service import FaultyExternalService
from tests.chaos.jsonl_logs import JsonLinesLog, read_logs
from tests.chaos.recovery_time import measure_recovery_times
from tests.chaos.webhook_receiver import WebhookReceiver
from tests.chaos.workload import generate_extra_plans, generate_plans
from tests.support.fault_injection_proxy import TO_SERVER
from tests.support.nats_proxy import GRANT_SUBJECT

_FAULTS_PER_DISPATCH_ROUND = 50
"""Each kind of dispatch fault is injected once for this many other faults, and at least once."""


def run_chaos(
    output_directory,
    seed,
    executions,
    faults,
    seconds,
    completion_timeout=180,
    timings=0,
    retention=120,
    dispatch_faults=DISPATCH_FAULT_KINDS,
    agno=False,
    cold_start=True,
):
    """Return the checker with its results, and `timings` measurements of each recovery time.

    With `agno`, two more workers serve an Agno agent. They are slow to start, because they import the framework.
    Without `cold_start`, services are forked, so `timings` would omit the time of their imports.
    """
    paying_specialists = ["work", "agno-work"] if agno else ["work"]
    with ExitStack() as stack:
        logs = {
            name: stack.enter_context(closing(JsonLinesLog(output_directory / f"{name}.jsonl")))
            for name in ("clients", "target", "faults")
        }
        external_service = stack.enter_context(FaultyExternalService(logs["target"], seed))
        receiver = stack.enter_context(WebhookReceiver(logs["target"], seed))
        deployment = stack.enter_context(
            run_deployment(
                output_directory, external_service, receiver, logs["target"], retention, paying_specialists, cold_start
            )
        )
        fault_injector = FaultInjector(deployment, logs["faults"])
        api = RetryingApiClient([replica.url for replica in deployment.cluster.services["api"]], logs["clients"])
        dispatch_injector = DispatchFaultInjector(deployment, logs["faults"], fault_injector.locks, dispatch_faults)
        logs["clients"].write("planned_faults", kinds=dispatch_faults)
        with (
            deployment.interceptor.record_messages(GRANT_SUBJECT, direction=TO_SERVER) as grants,
            ThreadPoolExecutor(2) as pool,
        ):
            faults_finished_event = threading.Event()
            round_count = max(faults // _FAULTS_PER_DISPATCH_ROUND, 1)
            clients = Clients(api, external_service, logs["clients"], faults_finished_event.is_set, retention)
            faults_future = pool.submit(fault_injector.run, seed, faults, seconds, clients.wait_for_progress)
            faults_future.add_done_callback(lambda _: faults_finished_event.set())
            dispatch_future = pool.submit(dispatch_injector.run, seed, round_count, seconds, clients.idle_event.wait)
            extra_plans = itertools.takewhile(
                lambda _: dispatch_injector.needs_traffic() and not dispatch_future.done(),
                generate_extra_plans(executions),
            )
            plans = list(generate_plans(seed, executions, paying_specialists))
            try:
                asyncio.run(clients.run(plans, extra_plans, seconds, completion_timeout))
            finally:
                clients.idle_event.set()  # Otherwise the pool would wait forever after an error.
            faults_future.result()
            dispatch_future.result()
        logs["clients"].write(
            "direct_grants", calls=[grant.parse_payload()["grant"]["call"] for grant in grants.messages]
        )
        assert all(service.pid for service in deployment.cluster.list_replicas()), (
            "A service exited without an injected fault."
        )
        checker = Checker(*read_logs(output_directory)).check()
        recoveries = {}
        if timings and checker.is_clean:
            recoveries = measure_recovery_times(deployment, external_service, fault_injector, timings)
    return checker, recoveries
