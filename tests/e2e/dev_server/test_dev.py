"""Tests that share one `recibo dev` on the example workspace, and inject faults and edits into it."""

import base64
import json
import os
import shutil
import signal
import stat
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from recibo_cli.commands.init import copy_example
from recibo_cli.dev_server.runtime.state_files import find_status, read_status
from recibo_platform.config.settings import hash_token
from tests.support.dev_server.helpers import run_dev_server, run_recibo, run_recibo_json
from tests.support.raw_nats_client import RawNatsClient
from tests.support.waiting import wait_until

USER_TOKEN = "a-token-of-the-users-own"
SECRET_VARIABLES = {
    "MAIN_KEY": "the-key-of-an-engine",
    "ANTHROPIC_API_KEY": "a-key-that-no-engine-uses",
    "RECIBO_ENCRYPTION_KEYS": base64.b64encode(os.urandom(32)).decode(),
}


@pytest.fixture(scope="module")
def dev_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    copy_example(directory)
    tokens = json.dumps([{"name": "ana", "sha256": hash_token(USER_TOKEN), "roles": ["viewer"]}])
    with (directory / "recibo.yaml").open("a") as manifest:
        manifest.write("engines: {main: {provider: openai, model: any, api_key_env: MAIN_KEY}}\n")
    with run_dev_server(
        directory, env={"RECIBO_API_TOKENS": tokens, "RECIBO_TOKEN": USER_TOKEN, **SECRET_VARIABLES}
    ) as dev_server:
        yield dev_server


def run_review_flow(dev_server):
    """Run the example flow, which uses every service, to completion."""
    execution = run_recibo_json("run", "merchant-review", "low-risk.yaml", cwd=dev_server.workspace_directory)
    assert execution["status"] == "completed"
    return execution


def test_status_lists_every_process_from_a_workspace_subdirectory(dev_server):
    dev_server.wait_until_dev_ready()
    subdirectory = dev_server.workspace_directory / "notes"
    subdirectory.mkdir()
    status = run_recibo_json("status", cwd=subdirectory)
    assert all(status[key] for key in ("api_url", "token", "postgres_url", "nats_url", "nats_store", "jaeger_url"))
    servers = ["postgres", "nats", "redis", "jaeger"]
    roles = [*servers, "gateway", "api", "orchestrator", "ledger", "specialist", "effect"]
    assert [process["role"] for process in status["processes"]] == roles
    assert [process["name"] for process in status["processes"][-2:]] == ["risk-review", "hold-payouts"]
    assert status["token"] not in run_recibo("status", cwd=subdirectory).stdout + dev_server.output
    assert len(list(dev_server.workspace_directory.glob(".recibo/logs/*.log"))) == len(roles)
    assert find_status(dev_server.workspace_directory.parent) is None


def test_dev_token_and_user_token_both_authenticate(dev_server):
    status = dev_server.wait_until_dev_ready()
    for token, status_code in ((status.token, 200), (USER_TOKEN, 200), ("wrong", 401)):
        headers = {"Authorization": f"Bearer {token}"}
        assert httpx.get(f"{status.api_url}/v1/executions", headers=headers, trust_env=False).status_code == status_code


def test_execution_trace_is_exported_to_jaeger(dev_server):
    status = dev_server.wait_until_dev_ready()
    trace_url = f"{status.jaeger_url}/api/traces/{run_review_flow(dev_server)['trace_id']}"
    wait_until(lambda: httpx.get(trace_url, trust_env=False).is_success)


def test_processes_listen_on_loopback_and_expose_no_secrets(dev_server):
    status = dev_server.wait_until_dev_ready()
    secrets = [
        status.token,
        *(urlsplit(url).password for url in (status.postgres_url, status.nats_url, status.redis_url)),
    ]
    for process in (psutil.Process(entry.pid) for entry in status.processes):
        assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1"}
        assert not any(secret in " ".join(process.cmdline()) for secret in secrets)
    for file in dev_server.workspace_directory.glob(".recibo/**/*"):
        if file.is_file() and stat.S_IMODE(file.stat().st_mode) & 0o077 and file.stat().st_size < 1_000_000:
            assert not any(secret.encode() in file.read_bytes() for secret in secrets), file
    assert (dev_server.workspace_directory / ".recibo/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize("name", ["risk-review", "hold-payouts"])
def test_worker_receives_only_its_nats_credentials(dev_server, name):
    status = dev_server.wait_until_dev_ready()
    env = psutil.Process(status.get_pid(name)).environ()
    passwords = [urlsplit(url).password for url in (status.postgres_url, status.nats_url, status.redis_url)]
    assert [secret for secret in (*passwords, *SECRET_VARIABLES.values(), status.token) if secret in repr(env)] == []
    assert not env.keys() & {"RECIBO_POSTGRES_URL", "RECIBO_REDIS_URL", "RECIBO_API_TOKENS", "RECIBO_TOKEN"}


def get_nats_url(status, name):
    return psutil.Process(status.get_pid(name)).environ().get("RECIBO_NATS_URL")


def test_each_service_has_a_distinct_nats_user_and_the_gateway_has_the_keys(dev_server):
    status = dev_server.wait_until_dev_ready()
    urls = [get_nats_url(status, name) for name in ("api", "orchestrator", "ledger", "risk-review", "hold-payouts")]
    users = ["api", "orchestrator", "ledger", "worker-risk-review", "worker-hold-payouts"]
    assert [urlsplit(url).username for url in urls] == users
    assert len({urlsplit(url).password for url in urls}) == len(users)
    for url in urls:
        with RawNatsClient(url) as nats_client:
            nats_client.subscribe_to_subject(">")
            assert "Permissions Violation" in nats_client.errors[0]
    assert get_nats_url(status, "gateway") is None
    assert psutil.Process(status.get_pid("gateway")).environ().items() >= SECRET_VARIABLES.items()


def test_second_dev_server_in_the_same_directory_is_rejected(dev_server):
    before = dev_server.wait_until_dev_ready()
    second = run_recibo("dev", cwd=dev_server.workspace_directory)
    assert second.returncode == 2
    assert f"already running in {dev_server.workspace_directory} (pid {dev_server.process.pid})" in second.stderr
    assert read_status(dev_server.workspace_directory) == before


def test_every_process_restarts_on_the_same_port_after_sigkill(dev_server):
    before = dev_server.wait_until_dev_ready()
    for process in before.processes:
        os.kill(process.pid, signal.SIGKILL)
    after = dev_server.wait_until_dev_ready(lambda status: not set(status.processes) & set(before.processes))
    for field in ("api_url", "postgres_url", "nats_url", "redis_url", "jaeger_url", "probes"):
        assert getattr(after, field) == getattr(before, field)
    run_review_flow(dev_server)


def test_nats_restarts_when_its_store_is_deleted(dev_server):
    before = dev_server.wait_until_dev_ready()
    shutil.rmtree(before.nats_store, ignore_errors=True)
    dev_server.wait_until_dev_ready(lambda status: status.get_pid("nats") != before.get_pid("nats"))
    assert Path(before.nats_store).is_dir()
    run_review_flow(dev_server)


def test_invalid_edits_are_reported_and_a_valid_edit_is_reloaded(dev_server):
    before = dev_server.wait_until_dev_ready()
    manifest, reviewer = dev_server.workspace_directory / "recibo.yaml", dev_server.workspace_directory / "reviewer.py"
    removed_user_url = get_nats_url(before, "hold-payouts")
    valid_manifest, valid_reviewer = manifest.read_text(), reviewer.read_text()

    manifest.write_text(valid_manifest.replace("specialists:", "specialsts:"))
    wait_until(lambda: "Did you mean 'specialists'?" in dev_server.output)
    assert read_status(dev_server.workspace_directory).processes == before.processes
    assert run_recibo("status", cwd=dev_server.workspace_directory).returncode == 1

    reviewer.write_text("import no_such_module\n")
    manifest.write_text(valid_manifest[: valid_manifest.index("effects:")])
    wait_until(lambda: "no_such_module" in dev_server.output)

    reviewer.write_text(valid_reviewer + "\nprint('the edited reviewer')\n")
    after = dev_server.wait_until_dev_ready()
    wait_until(lambda: "the edited reviewer" in dev_server.output)
    assert after.get_pid("hold-payouts") is None
    assert not psutil.pid_exists(before.get_pid("hold-payouts"))
    assert after.get_pid("postgres") == before.get_pid("postgres")
    assert dev_server.output.count("no_such_module") == 1
    assert "Traceback" not in dev_server.output
    with RawNatsClient(removed_user_url) as nats_client:
        assert "Authorization Violation" in wait_until(lambda: nats_client.errors)[0]

    manifest.write_text(valid_manifest)
    dev_server.wait_until_dev_ready(lambda status: status.get_pid("hold-payouts"))
