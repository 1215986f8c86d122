"""The refund dispute, on the processes of `recibo dev`."""

import base64
import os
import secrets
import shutil
import subprocess
import sys

import httpx
import psutil
import psycopg
import pytest

from recibo import Client, ReciboError
from recibo_cli.dev_server.mesh import DevMesh
from recibo_cli.dev_server.runtime.ports import PortAllocator
from tests.support.paths import REPOSITORY_ROOT
from tests.support.waiting import wait_until

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples/refund_dispute"
# The second sink receives no events. It tests which processes get a webhook URL's environment variable.
SPARE_SINK = "  spare: {webhook_env: SPARE_URL, secret_env: WEBHOOK_SECRET, events: [call.alert]}\n"


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    ports = PortAllocator(tmp_path_factory.mktemp("ports") / "ports.json")
    yield ports["stand-in"]
    ports.release()


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, port):
    workspace_directory = tmp_path_factory.mktemp("dispute") / "workspace"
    shutil.copytree(EXAMPLE_DIRECTORY, workspace_directory, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    for file in (workspace_directory / name for name in ("recibo.yaml", "bank.py", "stand_in.py")):
        file.write_text(file.read_text().replace("8472", str(port)) + (SPARE_SINK if file.suffix == ".yaml" else ""))
    env = {
        "WEBHOOK_SECRET": f"whsec_{base64.b64encode(secrets.token_bytes()).decode()}",
        "SPARE_URL": f"http://127.0.0.1:{port}/webhook",
    }
    command = [sys.executable, "stand_in.py"]
    with subprocess.Popen(command, cwd=workspace_directory, env=os.environ | env, stdout=subprocess.PIPE) as fake_bank:
        try:
            assert b"listens" in fake_bank.stdout.readline()
            with DevMesh(workspace_directory, env=env, tracing=False) as mesh:
                yield mesh
        finally:
            fake_bank.kill()


@pytest.fixture
def client(mesh):
    with Client(mesh.status.api_url, mesh.status.token) as client:
        yield client


@pytest.fixture
def bank_client(mesh, port):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as bank_client:
        yield bank_client


def start_dispute(client, order):
    execution_id = client.start("dispute", {"order": order, "amount": "120.00"}).execution_id
    (question,) = wait_until(lambda: client.questions(execution_id=execution_id).items)
    return execution_id, question.id


def list_movements(bank_client, order):
    return [
        (movement["action"], movement["amount"])
        for movement in bank_client.get("/").json()["movements"]
        if movement["order"] == order
    ]


def wait_for_webhook_events(bank_client, execution_id, last_event_type):
    """Wait for an event of `last_event_type`, and return the types of the validly signed events in arrival order."""

    def get_event_types():
        types = [
            event["type"] for event in bank_client.get("/").json()["events"] if event["execution_id"] == execution_id
        ]
        return types if last_event_type in types else None

    return wait_until(get_event_types)


def test_two_people_approve_an_edited_refund_which_is_paid_once(client, bank_client, tag):
    execution_id, question_id = start_dispute(client, tag)
    with pytest.raises(ReciboError, match="others must approve"):
        client.approve(question_id, on_behalf_of="dev")
    client.approve(question_id, on_behalf_of="ana")
    assert client.approve(question_id, on_behalf_of="bo", edits={"amount": "80.00"}).waits_for == "approval"
    assert list_movements(bank_client, tag) == [("reserve", "120.00")]
    client.approve(question_id, on_behalf_of="ana", revision=1)
    assert client.wait(execution_id).output["refunded"] == "80.00"
    assert list_movements(bank_client, tag) == [("reserve", "120.00"), ("refund", "80.00")]
    event_types = wait_for_webhook_events(bank_client, execution_id, "execution.completed")
    assert event_types == ["question.opened", "question.answered", "execution.completed"]


def test_an_expired_approval_releases_the_reservation(mesh, client, bank_client, tag):
    execution_id, question_id = start_dispute(client, tag)
    client.approve(question_id, on_behalf_of="ana")
    with psycopg.connect(mesh.status.postgres_url) as connection:  # Skips the two-minute expiry.
        connection.execute(
            "update recibo.calls set due_at = now(), version = version + 1 where id = %s", (question_id,)
        )
    assert wait_for_webhook_events(bank_client, execution_id, "execution.undone") == [
        "question.opened",
        "execution.failed",
        "execution.undone",
    ]
    assert list_movements(bank_client, tag) == [("reserve", "120.00"), ("release", "120.00")]
    execution = client.execution(execution_id)
    assert (execution.error.category, execution.undo) == ("expired", "done")


def test_the_receiver_rejects_an_invalid_signature(bank_client):
    headers = {"webhook-id": "forged", "webhook-timestamp": "1", "webhook-signature": "v1,AAAA"}
    assert bank_client.post("/webhook", json={"type": "forged"}, headers=headers).status_code == 400
    assert "forged" not in bank_client.get("/").text


def test_only_the_orchestrator_gets_the_sinks_variables(mesh):
    services = [process for process in mesh.status.processes if process.role not in ("postgres", "nats", "redis")]
    for variable in ("WEBHOOK_SECRET", "SPARE_URL"):
        assert [process.name for process in services if variable in psutil.Process(process.pid).environ()] == [
            "orchestrator"
        ]


def test_the_examples_own_tests_pass(tmp_path):
    shutil.copytree(
        EXAMPLE_DIRECTORY,
        workspace_directory := tmp_path / "workspace",
        ignore=shutil.ignore_patterns(".*", "__pycache__"),
    )
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=workspace_directory, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
