"""Prints benchmark results, as one table for each shape."""

from statistics import median

from rich.console import Console
from rich.table import Table

from benchmarks.results import Results, RoundResult, SystemResults
from benchmarks.shapes import SHAPES, ShapeName

TIMING_COLUMNS = ("p50 unloaded", "p99 unloaded", "p50 loaded", "p99 loaded", "CPU per flow")


def print_report(results: Results) -> None:
    console = Console(width=170, highlight=False)
    for shape in results.shapes:
        console.print(_build_table(results, shape))
        for name, system_results in results.rank_systems(shape):
            console.print(f"{name}, ms of CPU per flow: {format_cpu_by_process(system_results.rounds)}")
        console.print()


def _build_table(results: Results, shape: ShapeName) -> Table:
    baselines = results.get_baselines(shape)
    table = Table("System", "flows/s (range)", *TIMING_COLUMNS, *baselines)
    table.title = f"{SHAPES[shape].title}: {results.conditions}"
    table.caption = "Medians of the rounds. A ratio is the system's flows/s divided by Restate's."
    for _, system_results in results.rank_systems(shape):
        timings = [
            f"{median(column):.1f} ms"
            for column in zip(*(round_result.timings for round_result in system_results.rounds), strict=True)
        ]
        ratios = [system_results.format_ratio(baseline) for baseline in baselines.values()]
        table.add_row(system_results.label, _format_rate(system_results), *timings, *ratios)
    return table


def _format_rate(system_results: SystemResults) -> str:
    low, high = system_results.rate_range
    rate_range = f"{low:.0f} to {high:.0f}" if len(system_results.rounds) > 1 else "one round"
    return f"{system_results.rate:.0f} ({rate_range})"


def format_cpu_by_process(rounds: list[RoundResult]) -> str:
    return ", ".join(
        f"{process} {median(round_result.cpu[process] for round_result in rounds):.2f}" for process in rounds[0].cpu
    )
