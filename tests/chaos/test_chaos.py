import pickle
import subprocess
import sys

import pytest

from tests.chaos.checker import RULES, Checker
from tests.chaos.checker_mutations import MUTATIONS
from tests.chaos.dispatch_checks import DISPATCH_FAULT_KINDS, count_attempts
from tests.chaos.jsonl_logs import read_logs
from tests.chaos.log_index import LogIndex
from tests.chaos.run import run_chaos
from tests.chaos.safeguard_removal import SAFEGUARDS, remove_safeguard

pytestmark = [pytest.mark.slow, pytest.mark.timeout(420)]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("chaos")
    # `retention` exceeds the test's timeout, so that no execution is pruned before its client has read it.
    # Services are forked, because on a busy machine their cold starts can take as long as that timeout.
    run_chaos(
        output_directory,
        seed=1,
        executions=110,
        faults=9,
        seconds=22,
        completion_timeout=240,
        retention=600,
        cold_start=False,
    )
    return read_logs(output_directory)


def test_a_short_chaos_run_violates_no_rule(logs):
    checker = Checker(*logs).check()
    assert {rule: violations for rule, violations in checker.violations.items() if violations} == {}
    assert [rule for rule, count in checker.case_counts.items() if not count] == []
    assert len({fault["kind"] for fault in logs[2]}) == 9 + len(DISPATCH_FAULT_KINDS)
    direct_count, attempt_count = count_attempts(checker.log_index)
    assert 0 < direct_count < attempt_count


@pytest.mark.parametrize(("rule", "mutate"), MUTATIONS, ids=[mutate.__name__ for _, mutate in MUTATIONS])
def test_the_checker_finds_each_kind_of_violation(logs, rule, mutate):
    mutated_logs = pickle.loads(pickle.dumps(logs))
    mutate(LogIndex(*mutated_logs))
    assert len(Checker(*mutated_logs).check().violations[rule]) > len(Checker(*logs).check().violations[rule])


def test_every_rule_has_a_mutation():
    assert {rule for rule, _ in MUTATIONS} == RULES.keys()


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_each_safeguard_removal_still_applies_to_the_source(pytestconfig, name):
    source = (pytestconfig.rootpath / SAFEGUARDS[name].path).read_text()
    assert remove_safeguard(SAFEGUARDS[name], pytestconfig.rootpath) != source


def test_the_checker_imports_no_recibo_module(pytestconfig):
    code = "import sys, tests.chaos.checker; print([name for name in sys.modules if name.startswith('recibo')])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=pytestconfig.rootpath, text=True) == "[]\n"
