"""The crash scenario runner and the xdist scheduler."""

import threading

from tests.support.crash_scenarios import Scenario, run_scenarios
from tests.support.scheduling import SCHEDULING_ORDER, SLOW_PATHS


def test_a_scenario_that_hangs_or_fails_does_not_affect_the_others():
    released, restarts = threading.Event(), []

    def hang(mesh, tag):
        released.wait()

    def fail(mesh, tag):
        yield
        raise ValueError("Expected failure.")

    def restart_twice(mesh, tag):
        yield
        yield

    hanging, failing, passing = (
        Scenario(hang, None, {}, 0.5),
        Scenario(fail, None, {}),
        Scenario(restart_twice, None, {}),
    )
    run_scenarios([hanging, failing, passing], lambda: restarts.append(None))
    released.set()
    assert isinstance(hanging.error, TimeoutError)
    assert "released.wait()" in str(hanging.error)
    assert isinstance(failing.error, ValueError)
    assert (passing.is_finished, passing.error, len(restarts)) == (True, None, 2)


def test_a_failed_restart_fails_only_the_unfinished_scenarios():
    def restart_orchestrator():
        raise OSError("Expected failure.")

    finished, unfinished = Scenario(lambda *_: None, None, {}), Scenario(lambda *_: [None], None, {})
    run_scenarios([finished, unfinished], restart_orchestrator)
    assert finished.error is None
    assert isinstance(unfinished.error, OSError)


def test_the_scheduling_order_and_the_slow_paths_name_existing_paths(pytestconfig):
    assert [path for path in (*SCHEDULING_ORDER, *SLOW_PATHS) if not (pytestconfig.rootpath / path).exists()] == []
