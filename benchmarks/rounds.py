"""Measures one round of a running system: a warm-up, then one flow at a time, then the full load."""

import uvloop

from benchmarks.load import FlowRunner, measure_load, run_standard_flow
from benchmarks.results import RoundResult
from benchmarks.systems import RunningSystem


def measure_round(
    system: RunningSystem, in_flight: int, seconds: float, run_flow: FlowRunner = run_standard_flow
) -> RoundResult:
    """Return the results of a round whose full load lasts `seconds`."""
    uvloop.run(measure_load(system, in_flight, seconds / 4, run_flow))  # Warm-up; the sample is discarded.
    return RoundResult.from_samples(
        uvloop.run(measure_load(system, 1, seconds / 3, run_flow)),
        uvloop.run(measure_load(system, in_flight, seconds, run_flow)),
    )
