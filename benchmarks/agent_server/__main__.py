"""Compares Recibo with Aegra through `langgraph_sdk`: runs a second, and the time to the first token."""

import argparse
import tempfile
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import uvloop
from rich.console import Console
from rich.table import Table

from benchmarks.agent_server import scenarios
from benchmarks.agent_server.servers import SERVERS
from benchmarks.garbage_collection import tune_garbage_collector
from benchmarks.load import LoadSample
from benchmarks.systems import RunningSystem

_FIRST_TOKEN_RUN_COUNT = 15


def format_sample(sample: LoadSample) -> str:
    server_seconds = sum(seconds for name, seconds in sample.cpu.items() if name != "load")
    return f"{sample.rate:.0f} ({1000 * server_seconds / len(sample.latencies):.1f} ms)"


async def compare_servers(systems: dict[str, RunningSystem], user_count: int, seconds: float) -> None:
    """The servers take turns within each scenario, so that a change in the machine's speed affects them all."""
    console, (first_name, *peer_names) = Console(width=140, highlight=False), systems
    throughput = Table("Runs/s (server CPU per run)", *systems, *(f"{first_name} / {name}" for name in peer_names))
    first_token = Table("First token, unloaded", *systems)
    async with AsyncExitStack() as stack:
        users = {
            name: await stack.enter_async_context(scenarios.connect_users(system, user_count))
            for name, system in systems.items()
        }
        for name, system in systems.items():  # The warm-up opens every connection.
            await scenarios.measure_throughput(system, users[name], scenarios.SCENARIOS[-1], 0.5)
        tune_garbage_collector()
        for kind in scenarios.THREAD_KINDS:
            medians = [
                await scenarios.measure_first_token(users[name][0], kind, _FIRST_TOKEN_RUN_COUNT) for name in systems
            ]
            first_token.add_row(kind, *(f"{1000 * median:.1f} ms" for median in medians))
        console.print(first_token)
        for scenario in scenarios.SCENARIOS:
            samples = [
                await scenarios.measure_throughput(system, users[name], scenario, seconds)
                for name, system in systems.items()
            ]
            ratios = [f"{samples[0].rate / sample.rate:.2f}" for sample in samples[1:]]
            throughput.add_row(scenario.label, *map(format_sample, samples), *ratios)
        console.print(throughput)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agent_server", description=__doc__)
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS), help="default: all")
    parser.add_argument("--users", type=int, default=32, help="the number of concurrent runs (default: 32)")
    parser.add_argument("--seconds", type=float, default=4, help="the length of each measurement (default: 4)")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        systems = {
            name: stack.enter_context(SERVERS[name](Path(stack.enter_context(tempfile.TemporaryDirectory()))))
            for name in arguments.servers
        }
        uvloop.run(compare_servers(systems, arguments.users, arguments.seconds))


if __name__ == "__main__":
    main()
