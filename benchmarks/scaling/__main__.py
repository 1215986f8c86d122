"""`make bench-scaling`: run the standard flow with a slow specialist at increasing replica counts."""

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import uvloop
from rich.console import Console
from rich.table import Table

from benchmarks.load import LoadSample, measure_load
from benchmarks.scaling.mesh import SPECIALIST, WORKSPACE, ScalableMesh
from benchmarks.scaling.slow import CALL_SECONDS
from benchmarks.standard import STEP_COUNT
from recibo_platform.config.workspace_loader import load_workspace

REPLICA_COUNTS = (1, 2, 4, 8)
TARGET_EFFICIENCY = 0.9
FLOWS_PER_SLOT = 2
"""Greater than one, so that a call is always queued when a slot becomes free."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-scaling ARGS=", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="duration of the load at each replica count")
    options = parser.parse_args()
    concurrency = load_workspace(WORKSPACE).specialists[SPECIALIST].concurrency
    samples = {}
    with ExitStack() as resources:
        mesh = ScalableMesh(Path(resources.enter_context(tempfile.TemporaryDirectory())), resources)
        for replica_count in REPLICA_COUNTS:
            mesh.scale_up(replica_count)
            in_flight = replica_count * concurrency * FLOWS_PER_SLOT
            uvloop.run(measure_load(mesh.system, in_flight, CALL_SECONDS))  # Warm-up for the new workers.
            samples[replica_count] = uvloop.run(measure_load(mesh.system, in_flight, options.seconds))
    _print_report(samples, concurrency)


def _print_report(samples: dict[int, LoadSample], concurrency: int) -> None:
    table = Table("Replicas", "calls/s", "Scaling efficiency", "Slot utilization", "Cores used")
    table.title = f"{CALL_SECONDS * 1000:.0f} ms calls, {concurrency} slots per replica, {os.cpu_count()} cores"
    efficiencies = {
        replica_count: sample.rate / (replica_count * samples[1].rate) for replica_count, sample in samples.items()
    }
    for replica_count, sample in samples.items():
        calls_per_second = sample.rate * STEP_COUNT
        utilization, cores = (
            calls_per_second * CALL_SECONDS / (replica_count * concurrency),
            sum(sample.cpu.values()) / sample.seconds,
        )
        table.add_row(
            str(replica_count),
            f"{calls_per_second:.1f}",
            f"{efficiencies[replica_count]:.1%}",
            f"{utilization:.1%}",
            f"{cores:.2f}",
        )
    verdict = "met" if min(efficiencies.values()) >= TARGET_EFFICIENCY else "missed"
    Console(width=120).print(
        table, f"The target, {TARGET_EFFICIENCY:.0%} of linear, is {verdict}.", sep="\n", highlight=False
    )


main()
