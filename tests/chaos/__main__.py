"""`make chaos`: mixed executions on two replicas of every service, under seeded faults."""

import argparse
import random
import resource
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table

from tests.chaos.checker import RULES
from tests.chaos.dispatch_checks import DISPATCH_FAULT_KINDS, count_attempts
from tests.chaos.jsonl_logs import read_logs
from tests.chaos.recovery_time import MAX_RECOVERY_SECONDS
from tests.chaos.run import run_chaos

parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
parser.add_argument("--seed", type=int, default=random.randrange(10**6))
parser.add_argument("--executions", type=int, default=5000)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--seconds", type=float, default=300, help="the period over which executions and faults start")
parser.add_argument(
    "--completion-timeout", type=float, default=300, help="seconds that executions have to end after that period"
)
parser.add_argument("--timings", type=int, default=3, help="measurements of each kind of recovery")
parser.add_argument("--retention", type=float, default=120, help="seconds for which ended executions are retained")
parser.add_argument("--dispatch-faults", nargs="+", choices=DISPATCH_FAULT_KINDS, default=DISPATCH_FAULT_KINDS)
parser.add_argument("--agno", action=argparse.BooleanOptionalAction, default=True, help="also run an Agno specialist")
options = parser.parse_args()

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
console = Console(width=120, markup=False, highlight=False)
output_directory = Path(tempfile.mkdtemp(prefix="recibo-chaos-"))
console.print(f"Seed {options.seed}. Logs are in {output_directory}, and stay there if the run fails.")
checker, recoveries = run_chaos(output_directory, **vars(options))

results_table = Table("Promise", "Checked", "Violations", "First violation", title=f"Seed {options.seed}")
for rule, description in RULES.items():
    violations = checker.violations[rule]
    results_table.add_row(
        description, f"{checker.case_counts[rule]:,}", f"{len(violations):,}", violations[0] if violations else ""
    )
console.print(results_table)
clients, _, faults = read_logs(output_directory)
attention_reasons = {(record["tag"], record["reason"]) for record in clients if record["record_type"] == "attention"}
for title, names in (
    ("Faults", [fault["kind"] for fault in faults]),
    ("Final statuses", [end["status"] for end in checker.log_index.ends.values()]),
    ("Needed attention", [reason for _, reason in attention_reasons]),
):
    console.print(
        f"{title} ({len(names):,}): " + ", ".join(f"{name} {count:,}" for name, count in Counter(names).most_common())
    )
console.print("Direct attempts: {:,} of {:,}".format(*count_attempts(checker.log_index)))
for rule, violations in checker.violations.items():
    if violations:
        console.print(f"Violated: {rule}")

if recoveries:
    recovery_table = Table("Recovery from", "Seconds", "Target")
    for name, durations in recoveries.items():
        recovery_table.add_row(
            name, ", ".join(f"{duration:.2f}" for duration in durations), str(MAX_RECOVERY_SECONDS[name])
        )
    console.print(recovery_table)
if not checker.is_clean or any(max(durations) > MAX_RECOVERY_SECONDS[name] for name, durations in recoveries.items()):
    sys.exit(f"FAILED with seed {options.seed}. Logs: {output_directory}")
shutil.rmtree(output_directory)
