"""`make bench`: run each system once per round, and print the medians of the rounds."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.catalog import SYSTEMS, SystemDefinition
from benchmarks.isolation import enter_network_namespace
from benchmarks.report import print_report
from benchmarks.results import Results, RoundResult, SystemResults
from benchmarks.rounds import measure_round
from recibo_contracts.errors import SetupError


def main() -> None:
    options = _parse_options()
    definitions = {name: SYSTEMS[name] for name in options.systems}
    for definition in definitions.values():
        for install in definition.installers:
            install()
    enter_network_namespace(required=any(definition.requires_isolation for definition in definitions.values()))
    systems = {
        name: SystemResults(label=definition.label, shape=definition.shape) for name, definition in definitions.items()
    }
    round_counts = {name: options.rounds or definition.default_round_count for name, definition in definitions.items()}
    for round_number in range(1, max(round_counts.values()) + 1):
        for name, definition in definitions.items():
            if round_number > round_counts[name]:
                continue
            started_at = time.monotonic()
            round_result = _run_round(definition, options.in_flight, options.seconds)
            systems[name].rounds.append(round_result)
            elapsed = time.monotonic() - started_at
            print(
                f"Round {round_number}, {name}: {round_result.rate:.0f} flows/s (took {elapsed:.0f} s)", file=sys.stderr
            )
    results = Results(cores=os.cpu_count(), in_flight=options.in_flight, seconds=options.seconds, systems=systems)
    print_report(results)
    if options.json:
        options.json.write_text(results.model_dump_json(indent=2) + "\n")


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--rounds", type=int, help="default: 3, and 1 for the slowest systems")
    parser.add_argument("--seconds", type=float, default=3, help="duration of the load in each round")
    parser.add_argument("--in-flight", type=int, default=64)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results as input for `make bench-chart`")
    options = parser.parse_args()
    if any(value is not None and value <= 0 for value in (options.rounds, options.seconds, options.in_flight)):
        parser.error("--rounds, --seconds and --in-flight must be greater than zero")
    return options


def _run_round(definition: SystemDefinition, in_flight: int, seconds: float) -> RoundResult:
    """Start a system, measure it and stop it.

    The system runs only during its own measurement, because an idle system that polls would take CPU from the next one.
    """
    with tempfile.TemporaryDirectory() as directory, definition.start(Path(directory)) as system:
        return measure_round(system, in_flight, seconds)


try:
    main()
except SetupError as error:
    sys.exit(str(error))
