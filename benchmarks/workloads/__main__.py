"""`make bench-workloads`: measure Recibo on a fan-out, a subgraph, a streamed chat and large payloads."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin

from rich.console import Console
from rich.table import Table

from benchmarks.mesh.system import start_recibo
from benchmarks.report import TIMING_COLUMNS, format_cpu_by_process
from benchmarks.rounds import measure_round
from benchmarks.systems import ModuleProcess, RunningSystem, get_pids
from benchmarks.workloads.catalog import WORKLOADS


def main() -> None:
    options = _parse_options()
    console = Console(width=170, highlight=False, soft_wrap=True)
    table = Table("Workload", "flows/s", *TIMING_COLUMNS, title=f"{options.in_flight} in flight, fsync on")
    with _start_system() as system:
        for name in options.workloads:
            workload = WORKLOADS[name]
            url = urljoin(system.url, f"/v1/flows/{workload.path}")
            result = measure_round(replace(system, url=url), options.in_flight, options.seconds, workload.run_flow)
            console.print(f"{name}, ms of CPU per flow: {format_cpu_by_process([result])}")
            table.add_row(workload.description, f"{result.rate:.0f}", *(f"{value:.1f} ms" for value in result.timings))
    console.print(table)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-workloads ARGS=", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=5, help="duration of the load for each workload")
    parser.add_argument("--in-flight", type=int, default=64)
    options = parser.parse_args()
    if options.seconds <= 0 or options.in_flight <= 0:
        parser.error("--seconds and --in-flight must be greater than zero")
    return options


@contextmanager
def _start_system() -> Iterator[RunningSystem]:
    """Start a mesh that serves every workload, and the chat's scripted model."""
    with (
        tempfile.TemporaryDirectory() as directory,
        ModuleProcess(Path(directory), "workloads.provider", {}) as provider,
        start_recibo(
            Path(directory), {"BENCH_PROVIDER_URL": f"{provider.url}/v1"}, Path(__file__).with_name("recibo.yaml")
        ) as system,
    ):
        yield replace(system, processes=system.processes | get_pids(provider))


if __name__ == "__main__":
    main()
