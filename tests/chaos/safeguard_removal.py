"""`make test-safeguards`: removes each safeguard of direct dispatch in turn, and expects a check to fail."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.paths import REPOSITORY_ROOT

_TEST_FILE = "tests/e2e/recovery/test_direct_dispatch.py"
_SOURCE_DIRECTORIES = ("platform", "services")
_CHAOS_OPTIONS = "--seed 1 --executions 35 --faults 0 --seconds 8 --timings 0 --completion-timeout 90 --no-agno"


class Safeguard(NamedTuple):
    """Replacing `source` with `replacement` in the file `path` removes the safeguard, and fails `test_name`."""

    path: str
    source: str
    replacement: str
    test_name: str
    fault_kind: str | None
    """The only fault of the chaos run. The kill of a worker by another fault would justify a lost attempt."""


SAFEGUARDS = {
    "result-retention": Safeguard(
        "services/recibo_worker/orchestrator_client.py",
        "self.report_unacknowledged_results(ACKNOWLEDGEMENT_TIMEOUT_SECONDS)",
        "self._unacknowledged_results.clear()",
        "test_a_result_whose_reply_is_lost_is_reported_to_the_ledger",
        "lost-reply",
    ),
    "unconfirmed-grants": Safeguard(
        "services/recibo_worker/token_registry.py",
        "for claim in response.unconfirmed_grants:",
        "for claim in ():",
        "test_a_lost_grant_costs_no_attempt",
        "lost-grant",
    ),
    "token-fencing": Safeguard(
        "services/recibo_worker/token_registry.py",
        " or token in self._fenced_tokens",
        "",
        "test_a_grant_that_arrives_after_it_was_fenced_never_runs[fence-retained]",
        "late-grant",
    ),
    "grant-age-limit": Safeguard(
        "services/recibo_worker/worker.py",
        'return "the grant arrived late"',
        "return None",
        "test_a_grant_that_arrives_after_it_was_fenced_never_runs[fence-expired]",
        "late-grant",
    ),
    "version-check": Safeguard(
        "platform/recibo_platform/database/queries/orchestrator.sql",
        " and c.version = 0",
        "",
        "test_a_graph_that_continued_with_a_superseded_result_ends_with_the_recorded_one",
        "superseded-result",
    ),
    # In a chaos run, the graphs and the workers have the same contracts.
    "contract-check": Safeguard(
        "services/recibo_worker/worker.py",
        """return "the worker's contract requires the ledger's claim\"""",
        "pass",
        "test_a_worker_rejects_a_grant_that_its_own_contract_does_not_allow[pay-approved]",
        fault_kind=None,
    ),
}


def remove_safeguard(safeguard, source_root):
    """Return the text of the safeguard's file under `source_root`, without the safeguard."""
    text = (source_root / safeguard.path).read_text()
    assert text.count(safeguard.source) == 1, f"{safeguard.path} must contain {safeguard.source!r} exactly once."
    return text.replace(safeguard.source, safeguard.replacement)


def run_without_safeguard(safeguard, arguments):
    """Run Python with `arguments` on a copy of the source that lacks `safeguard`, and return its output."""
    with tempfile.TemporaryDirectory(prefix="recibo-safeguard-") as directory:
        copies = [shutil.copytree(REPOSITORY_ROOT / name, Path(directory, name)) for name in _SOURCE_DIRECTORIES]
        Path(directory, safeguard.path).write_text(remove_safeguard(safeguard, REPOSITORY_ROOT))
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, copies)), "TMPDIR": directory}
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=REPOSITORY_ROOT,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        ).stdout


def main():
    parser = argparse.ArgumentParser(prog="make test-safeguards ARGS=", description=__doc__)
    parser.add_argument("names", nargs="*", choices=SAFEGUARDS, help="the safeguards to remove (default: each in turn)")
    parser.add_argument("--chaos", action="store_true", help="expect a short chaos run to fail, instead of a test")
    options = parser.parse_args()
    undetected_names = []
    for name in options.names or SAFEGUARDS:
        safeguard = SAFEGUARDS[name]
        if not options.chaos:
            arguments = ["-m", "pytest", "-m", "", "--tb=short", f"{_TEST_FILE}::{safeguard.test_name}"]
            output = run_without_safeguard(safeguard, arguments)
            # An error in a fixture, or an exception other than a failed assertion, detects nothing.
            failure = re.search(r"^E +((?:AssertionError|assert).*)", output, re.MULTILINE)
            detection = failure and " 1 failed in " in output and f"{safeguard.test_name}: {failure[1][:160]}"
        elif safeguard.fault_kind:
            arguments = ["-m", "tests.chaos", *_CHAOS_OPTIONS.split(), "--dispatch-faults", safeguard.fault_kind]
            output = run_without_safeguard(safeguard, arguments)
            violated_rules = re.findall(r"^Violated: (\w+)", output, re.MULTILINE)
            detection = ", ".join(rule for rule in violated_rules if rule != "missed_fault")
        else:
            continue
        print(f"{name}: detected by {detection}" if detection else f"{name}: NOT DETECTED\n{output}", flush=True)
        if not detection:
            undetected_names.append(name)
    if undetected_names:
        sys.exit(f"No check failed without: {', '.join(undetected_names)}")


if __name__ == "__main__":
    main()
