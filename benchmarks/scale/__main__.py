"""`make bench-scale`: run each scenario at one size and at ten times that size."""

import argparse

from benchmarks.scale.scenarios import SCENARIOS

parser = argparse.ArgumentParser(prog="make bench-scale ARGS=", description=__doc__)
parser.add_argument("--trials", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
parser.add_argument("--share", type=float, default=1, help="fraction of the full sizes, for a shorter run")
options = parser.parse_args()
for name in options.trials:
    run_scenario, max_size = SCENARIOS[name]
    for size, metrics in run_scenario(max(int(max_size * options.share), 1)):
        formatted = "   ".join(f"{metric}: {value:,.2f}" for metric, value in metrics.items())
        print(f"{name:<10}{size:>11,}   {formatted}", flush=True)
