"""An execution whose code crashes, exits or blocks the orchestrator does not stop other executions."""

import json
import signal

import httpx
import psutil
import pytest

from recibo import ApiError
from tests.support.crash_scenarios import count_handler_requests, install_gate, wait_for_failure
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until

FLOWS = "isolation.py"
WORKERS = {"work": ("specialists", {"handler": "flows:handle_work", "concurrency": 16})}
LOCATIONS = ("async node", "awaited task", "functional task", "sync node", "reducer", "sync edge", "async edge")


@pytest.fixture
def orchestrator(mesh):
    """The only running orchestrator."""
    first, *others = mesh.services["orchestrator"]
    for replica in others:
        replica.stop()
    if first.pid is None:
        first.start()
    return first


def list_log_events(service, prefix):
    lines = service.log.path.read_text().splitlines()
    events = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
    return [event for event in events if event["event"].startswith(prefix)]


def fetch_takeovers(mesh, execution_id):
    return mesh.execute_sql("select takeovers from recibo.executions where id = %s", execution_id)[0][0]


def start_blocked_nodes(mesh, tags):
    """Start a `healthy` execution for each tag, all of whose runs block at one gate. Return the ids and the gate."""
    gate = Gate()
    for tag in tags:
        mesh.target.enqueue_responses(f"{tag}/node", *[gate] * 10)
    execution_ids = [mesh.start_flow("healthy", tag=tag) for tag in tags]
    wait_until(lambda: all(count_handler_requests(mesh, tag, "node") for tag in tags))
    return execution_ids, gate


def get_latest_pid(mesh, tag):
    return mesh.target.list_handler_requests(f"{tag}/node")[-1].pid


def is_process_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_base_exception_in_graph_code_fails_only_its_execution(mesh, orchestrator, tag):
    pid = orchestrator.pid
    (healthy_id,), gate = start_blocked_nodes(mesh, [tag])
    cases = [(error, "unawaited task") for error in ("SystemExit", "KeyboardInterrupt")]
    cases += [
        (error, location) for error in ("SystemExit", "KeyboardInterrupt", "CustomBaseError") for location in LOCATIONS
    ]
    execution_ids = [
        mesh.start_flow("raises", update=0, value={"error": error, "location": location}) for error, location in cases
    ]
    for (error, location), execution_id in zip(cases, execution_ids, strict=True):
        failure = wait_for_failure(mesh, execution_id)
        assert failure.category == "graph_error", location
        assert error in failure.message and "(flows.py, line " in failure.message, location
    gate.open()
    assert mesh.wait_for_output(healthy_id)["log"] == ["work"]
    assert (orchestrator.pid, count_handler_requests(mesh, tag, "node")) == (pid, 1)
    assert {event["execution_id"] for event in list_log_events(orchestrator, "execution failed")} >= set(execution_ids)


def test_sys_exit_in_an_input_validator_rejects_only_that_start(mesh, orchestrator):
    with pytest.raises(ApiError, match="SystemExit"):
        mesh.start_flow("validates", value={"error": "SystemExit", "location": "validator"})
    assert mesh.wait_for_output(mesh.start_flow("validates", value=1)) == {"value": 1}


@pytest.mark.parametrize("location", ["handler", "handler's task"])
@pytest.mark.parametrize("error", ["SystemExit", "KeyboardInterrupt"])
def test_sys_exit_in_a_handler_fails_only_its_attempt(mesh, orchestrator, tag, error, location):
    pid = mesh.get_replica("work").pid
    execution_id = mesh.start_flow("delegates", tag=tag, value={"error": error, "location": location})
    assert error in wait_for_failure(mesh, execution_id).message
    assert mesh.wait_for_output(mesh.start_flow("delegates", tag=tag))["log"] == ["work"]
    assert mesh.get_replica("work").pid == pid


def test_a_blocked_orchestrator_names_the_node_and_takes_no_new_work(mesh, orchestrator, tag, tmp_path):
    blocking_id = mesh.start_flow("blocks", tag=f"{tag}-blocking", value=str(tmp_path / "unblocked"))
    (event,) = wait_until(lambda: list_log_events(orchestrator, "the event loop is blocked"))
    file_name, line_number = event["location"].split(":")
    source_line = (mesh.workspace_directory / file_name).read_text().splitlines()[int(line_number) - 1]
    assert event["name"] == "blocks/block_event_loop"
    assert "time.sleep(" in source_line or ".exists()" in source_line
    other = mesh.start("orchestrator")
    for execution_id in [mesh.start_flow("healthy", tag=tag) for _ in range(4)]:
        mesh.wait_for_output(execution_id)
    assert {request.pid for request in mesh.target.list_handler_requests(f"{tag}/node")} == {other.pid}
    (tmp_path / "unblocked").touch()
    mesh.wait_for_output(blocking_id)
    series = f'recibo_event_loop_blocks_total{{location="{event["location"]}",name="blocks/block_event_loop"}} 1.0'
    assert series in httpx.get(f"{orchestrator.url}/metrics").text


@pytest.mark.parametrize(
    ("crash_mode", "replica_count"),
    [
        ("SIGSEGV", 1),
        pytest.param("SIGKILL", 2, marks=pytest.mark.slow),
        pytest.param("exit code 0", 3, marks=pytest.mark.slow),
    ],
)
def test_only_the_execution_that_crashes_its_process_stops(mesh, orchestrator, tag, crash_mode, replica_count):
    healthy_tags, crash_response = (
        [f"{tag}-{index}" for index in range(10)],
        build_scripted_response("return", result=crash_mode),
    )
    healthy_ids, healthy_gate = start_blocked_nodes(mesh, healthy_tags)
    mesh.target.enqueue_responses(f"{tag}/node", crash_gate := Gate(crash_response), *[crash_response] * 3)
    culprit_id = mesh.start_flow("crashes", tag=tag)
    crash_gate.wait_until_reached()
    replicas = [orchestrator, *(mesh.start("orchestrator") for _ in range(replica_count - 1))]
    crash_gate.open()
    restart_count = 0

    def restart_until_stopped():
        nonlocal restart_count
        for replica in replicas:
            if replica.pid is None:
                restart_count += 1
                replica.start()
        return mesh.client.execution(culprit_id).attention

    attention = wait_until(restart_until_stopped, timeout=120)
    assert (attention.reason, restart_count) == ("crashing", 2)
    assert f"({crash_mode})" in attention.message
    # The ten nodes run concurrently, and a new execution does not wait for them.
    wait_until(lambda: all(is_process_running(get_latest_pid(mesh, healthy_tag)) for healthy_tag in healthy_tags))
    assert mesh.wait_for_output(mesh.start_flow("healthy", tag=f"{tag}-new"))["log"] == ["work"]
    healthy_gate.open()
    for healthy_tag, execution_id in zip(healthy_tags, healthy_ids, strict=True):
        assert mesh.wait_for_output(execution_id)["log"] == ["work"]
        assert count_handler_requests(mesh, healthy_tag, "node") <= 3
        assert count_handler_requests(mesh, healthy_tag, "work") == 1
    replica_pids = {replica.pid for replica in replicas}
    child_pids = {get_latest_pid(mesh, healthy_tag) for healthy_tag in healthy_tags} - replica_pids
    wait_until(lambda: not any(map(is_process_running, child_pids)))
    mesh.client.retry(culprit_id)
    assert mesh.wait_for_output(culprit_id)["log"] == ["first"]


@pytest.mark.slow
def test_one_kill_isolates_nothing_and_an_execution_that_only_waits_has_its_takeovers_reset(mesh, orchestrator, tag):
    work_gate = install_gate(mesh, f"{tag}-waiting/work")
    waiting_id = mesh.start_flow("delegates", tag=f"{tag}-waiting")
    work_gate.wait_until_reached()
    (running_id,), node_gate = start_blocked_nodes(mesh, [tag])
    mesh.kill_and_restart("orchestrator")
    wait_until(lambda: get_latest_pid(mesh, tag) == orchestrator.pid)
    wait_until(lambda: fetch_takeovers(mesh, waiting_id) == 0)
    assert "execution.taken_over" in mesh.fetch_event_types(waiting_id)
    assert fetch_takeovers(mesh, running_id) == 1
    work_gate.open()
    node_gate.open()
    assert mesh.wait_for_output(waiting_id)["log"] == mesh.wait_for_output(running_id)["log"] == ["work"]


@pytest.mark.slow
def test_an_isolated_execution_can_be_cancelled_and_is_released_at_shutdown(mesh, orchestrator, tag):
    tags = [f"{tag}-cancelled", f"{tag}-released"]
    (cancelled_id, released_id), gate = start_blocked_nodes(mesh, tags)
    mesh.execute_sql("update recibo.executions set takeovers = 1 where id = any(%s)", [cancelled_id, released_id])
    mesh.kill_and_restart("orchestrator")
    wait_until(lambda: all(count_handler_requests(mesh, node_tag, "node") == 2 for node_tag in tags))
    cancelled_pid, released_pid = (get_latest_pid(mesh, node_tag) for node_tag in tags)
    assert len({cancelled_pid, released_pid, orchestrator.pid}) == 3
    mesh.client.cancel(cancelled_id)
    wait_until(lambda: not is_process_running(cancelled_pid))
    mesh.signal_replica(orchestrator, signal.SIGTERM)
    wait_until(lambda: orchestrator.pid is None)
    assert (orchestrator.describe_exit(), is_process_running(released_pid)) == ("exited with code 0", False)
    query = "select owner, runnable, takeovers from recibo.executions where id = %s"
    assert mesh.execute_sql(query, released_id) == [(None, True, 2)]
    gate.open()
    orchestrator.start()
    assert mesh.wait_for_output(released_id)["log"] == ["work"]
