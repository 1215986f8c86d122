"""The CLI and the client against a dev mesh: discovery, background commands, signals and restarts."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from recibo import ApiError, Client, ReciboError
from recibo_cli.dev_server.mesh import DevMesh
from tests.support.cli.helpers import start_steps_execution
from tests.support.cli.subprocess_cli import SubprocessCli, parse_suggested_command, wait_for_stderr_line
from tests.support.waiting import wait_until


def test_run_prints_the_approve_command_and_continues_after_the_approval(recibo: SubprocessCli, mesh: DevMesh) -> None:
    (mesh.workspace_directory / "send.json").write_text('{"do": "send", "text": "parcel"}')
    with recibo.run_in_background("run", "steps", "send.json") as run_process:
        approve_arguments = parse_suggested_command(
            wait_for_stderr_line(run_process, "recibo approve"), "recibo approve"
        )
        assert approve_arguments[1] in recibo("ls", "--questions").stdout
        assert "exclude_requester=False" in recibo(*approve_arguments, "--as", "dev", code=1).stderr
        decision = recibo.run_json(*approve_arguments, "-m", "fine")["decision"]
        assert (decision["by"], decision["via"], decision["comment"]) == ("dev-approver", "dev", "fine")
        assert json.loads(run_process.communicate()[0]) == {"result": "sent parcel"}
    assert run_process.returncode == 0
    assert "already answered" in recibo(*approve_arguments, code=1).stderr


def test_a_wait_for_a_signal_prints_the_command_that_sends_it(recibo: SubprocessCli, client: Client) -> None:
    with recibo.run_in_background("show", start_steps_execution(client, "signal"), "--follow") as show_process:
        *signal_arguments, _ = parse_suggested_command(
            wait_for_stderr_line(show_process, "recibo signal"), "recibo signal"
        )
        recibo(*signal_arguments, "{size: 3}")
        assert json.loads(show_process.communicate()[0]) == {"result": {"size": 3}}


def test_a_missing_worker_is_named_and_ctrl_c_leaves_the_execution_running(
    recibo: SubprocessCli, client: Client, mesh: DevMesh
) -> None:
    with mesh.keep_stopped("shout"):
        execution_id = start_steps_execution(client, "shout")
        with recibo.run_in_background("show", execution_id, "--follow") as show_process:
            wait_for_stderr_line(show_process, "No worker is serving 'shout'")
            show_process.send_signal(signal.SIGINT)
            cancel_arguments = parse_suggested_command(
                wait_for_stderr_line(show_process, "recibo cancel"), "recibo cancel"
            )
            assert show_process.wait() == 130
        assert client.execution(execution_id).ended_at is None
        assert recibo.run_json(*cancel_arguments)["status"] == "cancelled"


def test_importing_the_cli_loads_no_slow_dependency() -> None:
    code = "import sys, recibo_cli.main; print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"pydantic", "httpx", "yaml", "rich"} & set(loaded_modules)


@pytest.mark.parametrize("command", [["migrate"], ["rekey"], ["restored", "--nothing-lost"]])
def test_maintenance_commands_use_the_dev_database_only_with_the_dev_option(
    recibo: SubprocessCli, command: list[str]
) -> None:
    assert not any(json.loads(recibo(*command, "--dev", "--json").stdout).values())
    assert "add --dev" in recibo(*command, code=2).stderr


def test_the_dev_token_is_sent_only_to_the_dev_mesh(mesh: DevMesh, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("RECIBO_API_URL", raising=False)
    monkeypatch.delenv("RECIBO_TOKEN", raising=False)
    (mesh.workspace_directory / "inner").mkdir()
    monkeypatch.chdir(mesh.workspace_directory / "inner")
    with Client() as discovered_client:
        assert discovered_client.flows().items
    with Client(token="wrong") as unauthorized_client, pytest.raises(ApiError) as exc_info:
        unauthorized_client.flows()
    assert exc_info.value.status == 401
    monkeypatch.setenv("RECIBO_API_URL", f"{mesh.status.api_url}/elsewhere")
    with pytest.raises(ReciboError, match="no token"):
        Client()


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "stopped"])
def test_start_requests_and_event_streams_resume_after_an_api_restart(
    mesh: DevMesh, client: Client, kill: bool
) -> None:
    execution_id = client.start("steps", {"do": "ask", "text": "Name?"}).execution_id
    (question,) = wait_until(lambda: client.questions(execution_id=execution_id).items)
    events = client.events(execution_id)
    received_events = [next(events)]
    with ThreadPoolExecutor() as pool:
        with mesh.keep_stopped("api", kill=kill):
            remaining_events = pool.submit(list, events)
            echo_future = pool.submit(client.run, "echo", {"value": 7})
        client.answer(question.id, "Ana")
        assert echo_future.result() == {"value": 7}
        received_events += remaining_events.result()
    assert received_events == list(client.events(execution_id, follow=False))
    assert received_events[-1].type == "execution.completed"
