"""Remote handlers, the documented HTTP service and the AgentOS example on a `recibo dev` mesh with process kills."""

import json
import re
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest
import yaml

from recibo import Client
from recibo_cli.dev_server.mesh import DevMesh
from recibo_testing.fake_provider.server import Provider, Reply
from tests.support.dev_server.helpers import build_isolated_environment, run_recibo_json
from tests.support.paths import REPOSITORY_ROOT
from tests.support.programs import provision_node
from tests.support.remote.helpers import (
    FLOWS,
    TOKEN,
    WORKSPACE,
    build_job_input,
    build_remote_entry,
    run_server_process,
)
from tests.support.waiting import wait_until


def read_documented_code(language):
    page = (REPOSITORY_ROOT / "docs/guides/remote-services.md").read_text()
    return re.search(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, node, a2a_server):
    workspace_directory = tmp_path_factory.mktemp("remote")
    shutil.copytree(
        REPOSITORY_ROOT / "examples/agentos_owner",
        workspace_directory,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".*"),
    )
    shutil.copy(WORKSPACE / "remote_contracts.py", workspace_directory)
    (workspace_directory / "tax.mjs").write_text(read_documented_code("js"))
    (workspace_directory / "taxes.py").write_text(read_documented_code("python"))
    workspace = yaml.safe_load(read_documented_code("yaml"))
    workspace["flows"] |= FLOWS
    workspace["expose"] = ["tax"]
    workspace["specialists"] |= yaml.safe_load((workspace_directory / "recibo.yaml").read_text())["specialists"]
    workspace["specialists"] |= build_remote_entry(
        "quote", {"a2a": f"{a2a_server.url}/new", "token_env": "REMOTE_TOKEN"}
    )
    workspace["effects"] = build_remote_entry("pay-lookup", {"url": node.url, "lookup_url": f"{node.url}/find"})
    (workspace_directory / "recibo.yaml").write_text(yaml.safe_dump(workspace))
    with run_server_process([provision_node(), "tax.mjs"], workspace_directory, build_isolated_environment()) as (
        _,
        url,
    ):
        env = {"TAX_URL": url, "REMOTE_TOKEN": TOKEN, "RECIBO_LEASE": "3", "RECIBO_SHUTDOWN_GRACE": "0.2"}
        with DevMesh(workspace_directory, env=env, tracing=False) as mesh:
            yield mesh


@pytest.fixture
def client(mesh):
    status = mesh.wait_until_ready()
    with Client(status.api_url, status.token) as client:
        yield client


def wait_until_ended(client, execution):
    return wait_until(lambda: (current := client.execution(execution)).ended_at and current)


def list_progress_messages(client, execution):
    return [
        event.detail["message"] for event in client.events(execution, follow=False) if event.type == "call.progress"
    ]


def start_blocked_task(client, tag):
    execution = client.start("call", build_job_input("quote", tag, "hold")).execution_id
    wait_until(lambda: "Reading." in list_progress_messages(client, execution))
    return execution


def test_documented_service_responds_and_doctor_checks_pass(mesh, client):
    assert client.run("price", {"input": {"cents": 1000}})["output"] == {"cents": 230}
    checks = {
        check["check"]: check["verdict"] for check in run_recibo_json("doctor", cwd=mesh.workspace_directory)["checks"]
    }
    assert [checks[name] for name in ("code", "tax", "quote", "pay-lookup")] == ["ok"] * 4


def test_remotes_join_the_executions_trace(client, node, a2a_server, tag):
    for name, list_requests in (("quote", a2a_server.requests_by_tag.get), ("pay-lookup", node.list_received_requests)):
        execution = wait_until_ended(client, client.start("call", build_job_input(name, tag, "drop")).execution_id)
        assert execution.output["done"] == {"tag": tag, "serial": 1}
        assert {
            recorded_request["headers"]["traceparent"].split("-")[1] for recorded_request in list_requests(tag)
        } == {execution.trace_id}


@pytest.mark.parametrize("kill", [True, False])
def test_remote_task_is_resumed_after_its_worker_stops(mesh, client, a2a_server, tag, kill):
    execution = start_blocked_task(client, tag)
    with mesh.keep_stopped("quote", kill=kill):
        pass
    wait_until(lambda: any(line.startswith("Resumed") for line in list_progress_messages(client, execution)))
    a2a_server.released.add(tag)
    assert wait_until_ended(client, execution).output["done"] == {"tag": tag, "serial": 1}
    (recorded_request,) = a2a_server.requests_by_tag[tag]
    assert recorded_request["task"] not in a2a_server.cancelled


def test_another_mesh_is_a_remote_agent_too(mesh, create_mesh, monkeypatch):
    monkeypatch.setenv("MESH_TOKEN", mesh.status.token)
    tax = {"a2a": f"{mesh.status.api_url}/v1/a2a/tax", "token_env": "MESH_TOKEN"}
    caller_mesh = create_mesh(specialists={"tax": tax}, flows={"price": {"workflow": {"steps": ["tax"]}}})
    assert caller_mesh.start("price", {"input": {"cents": 100}}).output["output"] == {"cents": 23}


def test_a_cancel_reaches_the_remote_task(client, a2a_server, tag):
    client.cancel(start_blocked_task(client, tag))
    wait_until(lambda: a2a_server.requests_by_tag[tag][0]["task"] in a2a_server.cancelled)


def test_restarted_agentos_receives_the_recorded_result(mesh, client, tag):
    def post_workflow_run(url):
        form = {"message": "I was charged twice.", "session_id": tag, "stream": "false"}
        return httpx.post(f"{url}/workflows/tickets/runs", data=form, timeout=60, trust_env=False)

    def count_rows(table):
        with psycopg.connect(mesh.status.postgres_url) as connection:
            return connection.execute(f"select count(*) from {table}").fetchone()[0]

    tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes", "recibo.calls")
    initial_row_counts, release_event = [count_rows(table) for table in tables], threading.Event()
    with (
        Provider(lambda request: Reply("Billing will answer today.", hold=release_event)) as model,
        ThreadPoolExecutor() as pool,
    ):
        env = build_isolated_environment({"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "scripted"})
        with run_server_process([sys.executable, "owner.py"], mesh.workspace_directory, env) as (owner, url):
            first = pool.submit(post_workflow_run, url)
            wait_until(lambda: model.requests or first.done())
            owner.kill()
            assert isinstance(first.exception(), httpx.TransportError), first.result().text
        release_event.set()
        with run_server_process([sys.executable, "owner.py"], mesh.workspace_directory, env) as (_, url):
            assert post_workflow_run(url).json()["content"] == "Billing will answer today."
        assert len(model.seen('{"team":"billing","urgent":true}')) == 2
    logs = "".join(file.read_text() for file in (mesh.state_directory / "logs").iterdir())
    assert logs.count(f"Triage for {tag}") == 1
    assert [count_rows(table) for table in tables] == [*initial_row_counts[:3], initial_row_counts[3] + 1]
    stored_sessions = json.dumps(
        [json.loads(file.read_text()) for file in (mesh.workspace_directory / ".agentos").glob("*.json")]
    )
    assert "Billing will answer today." in stored_sessions
