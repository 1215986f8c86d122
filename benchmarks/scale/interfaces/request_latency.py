"""Times each operation through each interface that offers it, checks every result, and prints a Markdown table."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from string import Template
from typing import Any

import psycopg

from benchmarks.scale.deployment import start_deployment
from benchmarks.scale.interfaces.cases import Case
from benchmarks.scale.interfaces.clients import INTERFACE_TITLES, open_clients
from benchmarks.scale.interfaces.operations import OPERATIONS, Operation
from recibo import APPLICATION_TABLES_SQL, Selection
from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_testing.fake_provider.server import Provider

MAX_REPETITIONS = 3
MEASUREMENT_BUDGET_SECONDS = 0.5
"""A request is not repeated after this time, which includes its setup, so that slow ones don't dominate the run."""


@contextmanager
def _start_servers() -> Iterator[tuple[dict[str, Any], Callable[[int], Case]]]:
    """Yield the clients by interface, and a function that creates a case with a payload of a given size."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Provider(lambda request: request.text) as provider,
        Postgres(Path(directory, "application")) as application_server,
        psycopg.connect(application_server.url, autocommit=True) as application_database,
    ):
        application_database.execute(APPLICATION_TABLES_SQL)
        template = Template(Path(__file__).with_name("recibo.yaml").read_text())
        (workspace := Path(directory, "recibo.yaml")).write_text(template.substitute(provider_url=provider.base_url))
        with (
            start_deployment(workspace, {"SHOP_DATABASE_URL": application_server.url}) as deployment,
            open_clients(deployment) as clients,
        ):
            yield clients, partial(Case, deployment, clients["agent_server"], application_database)


def _time_request(operation: Operation, interface: str, client: Any, case: Case) -> float:
    sender, started_at = getattr(operation, interface), time.perf_counter()
    if isinstance(sender, str):
        response = (client.run_command if interface == "cli" else client.send_request)(case.format_template(sender))
    else:
        response = sender(client, case)
    elapsed_seconds = time.perf_counter() - started_at
    # The CLI wraps and indents long lines, and a run's id is its execution's id with hyphens.
    expected, actual = (
        re.sub(r"[\s-]", "", text) for text in (case.format_template(operation.expected_text), str(response))
    )
    if expected not in actual:
        raise RuntimeError(
            f"The response to {operation.name!r} through {interface} lacks {expected[:100]!r}: {str(response)[:1000]}"
        )
    if operation.postcondition:
        case.wait_until(operation.postcondition)
    return elapsed_seconds


def _measure_operation(
    operation: Operation, clients: dict[str, Any], create_case: Callable[[], Case]
) -> dict[str, float]:
    """Return the median latency in seconds by interface."""

    def prepare_case() -> Case:
        operation.prepare_case(case := create_case())
        return case

    shared_case = None if operation.postcondition else prepare_case()
    latencies = {}
    for interface, client in clients.items():
        durations, deadline = [], time.monotonic() + MEASUREMENT_BUDGET_SECONDS
        for _ in range(MAX_REPETITIONS):
            case = shared_case or prepare_case()
            durations.append(_time_request(operation, interface, client, case))
            if time.monotonic() > deadline:
                break
        latencies[interface] = median(durations)
    for flow in ("asking", "refunding"):  # Open questions would lengthen the lists of later operations.
        case.deployment.client.cancel_many(Selection(flow=flow))
    return latencies


def _print_row(cells: Sequence[str]) -> None:
    print("|" + "".join(f" {cell} |" if cell else " |" for cell in cells), flush=True)


def print_latency_table(
    sizes: Sequence[int], name_pattern: str = "", interfaces: Sequence[str] = tuple(INTERFACE_TITLES)
) -> None:
    """Print a row for each operation whose name matches `name_pattern`. A cell has milliseconds for each of `sizes`."""
    with _start_servers() as (all_clients, create_case):
        _print_row(["", *(INTERFACE_TITLES[interface] for interface in interfaces)])
        print("|" + "---|" * (len(interfaces) + 1))
        for operation in OPERATIONS:
            clients = {interface: all_clients[interface] for interface in interfaces if getattr(operation, interface)}
            if clients and re.search(name_pattern, operation.name):
                rows = [_measure_operation(operation, clients, partial(create_case, size)) for size in sizes]
                cells = {name: "; ".join(f"{row[name] * 1000:,.0f}" for row in rows) for name in clients}
                _print_row([operation.name, *(cells.get(interface, "") for interface in interfaces)])


def measure_interfaces(max_size: int) -> Iterator[tuple[int, dict[str, float]]]:
    started_at = time.perf_counter()
    print_latency_table((max_size // 1000, max_size))
    yield max_size, {"duration, s": time.perf_counter() - started_at}
