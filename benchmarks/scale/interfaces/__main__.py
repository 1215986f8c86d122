"""Prints the latency table of `make bench-scale ARGS="--trials interfaces"`, or a part of it."""

import argparse

from benchmarks.scale.interfaces.clients import INTERFACE_TITLES
from benchmarks.scale.interfaces.request_latency import print_latency_table

parser = argparse.ArgumentParser(prog="python -m benchmarks.scale.interfaces", description=__doc__)
parser.add_argument("--operations", default="", metavar="PATTERN", help="a regular expression for the rows' names")
parser.add_argument("--interfaces", nargs="+", choices=INTERFACE_TITLES, default=list(INTERFACE_TITLES))
parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 1_000_000], metavar="BYTES")
options = parser.parse_args()
print_latency_table(options.sizes, options.operations, options.interfaces)
