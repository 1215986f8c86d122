"""A forked `recibo` process behaves like one that was started cold."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from recibo_cli.dev_server.runtime.managed_process import wait_for_processes
from tests.support.dev_server.helpers import build_isolated_environment
from tests.support.forked_process import RECIBO_COMMAND, ForkedProcess, run_forked
from tests.support.waiting import wait_until

PRINT_STATE = """
import json, os, random, uuid
from langgraph._internal._config import DEFAULT_RECURSION_LIMIT
from langgraph.checkpoint.base.id import uuid6
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

ids = [os.getpid(), random.random(), str(uuid.uuid4()), uuid6().node, RandomIdGenerator().generate_trace_id()]
state = {"ids": ids, "cwd": os.getcwd(), "env": dict(os.environ), "hash": hash("text")}
print(json.dumps(state | {"recursion_limit": DEFAULT_RECURSION_LIMIT}), flush=True)
os._exit(7)
"""
SLEEP = "import time\nprint('started', flush=True)\ntime.sleep(600)"
ORCHESTRATOR = [*RECIBO_COMMAND, "serve", "orchestrator"]


def create_workspace(directory, flow_source):
    (directory / "recibo.yaml").write_text("name: test\nflows: {flow: {graph: 'flow:graph'}}")
    (directory / "flow.py").write_text(flow_source)
    return {"cwd": directory, "env": build_isolated_environment({"RECIBO_PORT": "0"}), "text": True}


def get_process_state(directory, pool_index=0, **variables):
    options = create_workspace(directory, PRINT_STATE)
    options["env"] |= variables
    result = run_forked(ORCHESTRATOR, capture_output=True, pool_index=pool_index, **options)
    assert result.returncode == 7, result.stderr
    return json.loads(result.stdout)


def test_each_process_has_its_own_environment_directory_and_random_state(tmp_path_factory):
    directories = [tmp_path_factory.mktemp("workspace") for _ in range(2)]
    first, second = get_process_state(directories[0], FIRST="1"), get_process_state(directories[1], SECOND="2")
    assert first["hash"] == second["hash"], "The processes were not forked from one server."
    assert [first["cwd"], second["cwd"]] == [str(directory) for directory in directories]
    assert first["env"].items() ^ second["env"].items() == {("FIRST", "1"), ("SECOND", "2")}
    assert set(first["ids"]).isdisjoint(second["ids"])


def test_pools_have_different_hash_seeds(tmp_path):
    assert get_process_state(tmp_path)["hash"] != get_process_state(tmp_path, pool_index=1)["hash"]


def test_a_variable_that_a_library_reads_on_import_takes_effect(tmp_path):
    assert get_process_state(tmp_path)["recursion_limit"] != 17
    assert get_process_state(tmp_path, LANGGRAPH_DEFAULT_RECURSION_LIMIT="17")["recursion_limit"] == 17


def test_signals_reach_the_process_and_set_its_exit_code(tmp_path):
    with ForkedProcess(ORCHESTRATOR, stdout=subprocess.PIPE, **create_workspace(tmp_path, SLEEP)) as process:
        try:
            assert process.stdout.readline() == "started\n"
            process.send_signal(signal.SIGSTOP)
            wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL


def test_a_missing_working_directory_raises_as_in_subprocess(tmp_path):
    with pytest.raises(FileNotFoundError):
        run_forked([*RECIBO_COMMAND, "--version"], cwd=tmp_path / "missing")


def test_no_process_outlives_a_killed_test_run(pytestconfig, tmp_path):
    options = create_workspace(tmp_path, SLEEP) | {"cwd": pytestconfig.rootpath, "stdout": subprocess.PIPE}
    fork_statement = f"ForkedProcess({ORCHESTRATOR}, cwd={str(tmp_path)!r}).wait()"
    command = [sys.executable, "-c", f"from tests.support.forked_process import ForkedProcess; {fork_statement}"]
    with subprocess.Popen(command, **options) as test_run:
        try:
            assert test_run.stdout.readline() == "started\n"
            descendants = psutil.Process(test_run.pid).children(recursive=True)
        finally:
            test_run.kill()
    assert len(descendants) == 2
    assert wait_for_processes(descendants, 60) == []
