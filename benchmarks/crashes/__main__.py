"""`make bench-crashes`: kill each system at the same points around a payment, and count the payments at the bank."""

import argparse
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from benchmarks.catalog import AEGRA_INSTALLERS, RESTATE_INSTALLERS, TEMPORAL_INSTALLERS
from benchmarks.crashes.bank import PAYMENT_ACTION, Bank
from benchmarks.crashes.deployments import DEPLOYMENTS, DeploymentFactory
from benchmarks.crashes.steps import CRASH_POINTS
from benchmarks.isolation import enter_network_namespace

ORDERS_PER_POINT = 4
TIMEOUT_SECONDS = 150
OUTCOMES = ("Paid once", "Paid twice", "Lost", "Left for a person")


def wait_until(condition: Callable[[], bool]) -> bool:
    """Return whether `condition` became true within `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(0.25)
    return is_met


def classify_order(bank: Bank, order: str, is_stopped: bool) -> str:
    payment_count = bank.count_requests(PAYMENT_ACTION, order)
    if payment_count > 1:
        return "Paid twice"
    if is_stopped or bank.count_requests("escalate", order):
        return "Left for a person"
    return "Paid once" if payment_count and bank.count_requests("confirm", order) else "Lost"


def measure_outcomes(start_deployment: DeploymentFactory, kills_servers: bool) -> Counter[tuple[str, str]]:
    """Return the number of orders for each crash point and outcome."""
    with tempfile.TemporaryDirectory() as directory, Bank(ORDERS_PER_POINT) as bank:
        threading.Thread(target=bank.serve_forever, daemon=True).start()
        with start_deployment(Path(directory), bank) as deployment:
            if not wait_until(bank.are_all_orders_held):
                raise RuntimeError(f"Not every order reached its crash point within {TIMEOUT_SECONDS} s.")
            with deployment.keep_killed(kills_servers):
                bank.crashed.set()

            def have_all_orders_ended() -> bool:
                return all(
                    bank.count_requests("confirm", order) or bank.count_requests("escalate", order)
                    for order in bank.crash_points_by_order.keys() - deployment.list_stopped_orders()
                )

            wait_until(have_all_orders_ended)
            stopped_orders = deployment.list_stopped_orders()
        bank.shutdown()
    return Counter(
        (point, classify_order(bank, order, order in stopped_orders))
        for order, point in bank.crash_points_by_order.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-crashes ARGS=", description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=DEPLOYMENTS, default=list(DEPLOYMENTS))
    parser.add_argument("--kill-servers", action="store_true", help="also kill each system's own servers")
    options = parser.parse_args()
    for install in (*AEGRA_INSTALLERS, *RESTATE_INSTALLERS, *TEMPORAL_INSTALLERS):
        install()
    enter_network_namespace(required=True)
    print(f"| System | {' | '.join(OUTCOMES)} | Points at which an order was not paid once |")
    print("|---" * (len(OUTCOMES) + 2) + "|")
    for label, start_deployment in map(DEPLOYMENTS.__getitem__, options.systems):
        counts = measure_outcomes(start_deployment, options.kill_servers)
        totals = [str(sum(counts[point, outcome] for point in CRASH_POINTS)) for outcome in OUTCOMES]
        affected_points = [
            str(number) for number, point in enumerate(CRASH_POINTS, 1) if counts[point, "Paid once"] < ORDERS_PER_POINT
        ]
        print(f"| {label} | {' | '.join(totals)} | {', '.join(affected_points)} |", flush=True)
    print(*(f"\n{number}. {description}" for number, description in enumerate(CRASH_POINTS.values(), 1)), sep="")


main()
