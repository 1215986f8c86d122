"""The merchant review, in the workspace that `recibo init` writes."""

import json
import re
from collections.abc import Iterator
from typing import Any

import httpx
import pytest

from recibo import Client, ReciboError
from recibo_cli.commands.demo_runner import fetch_payment_counts, run_payments_service
from recibo_cli.commands.init import copy_example
from recibo_cli.dev_server.mesh import DevMesh
from recibo_cli.dev_server.runtime.ports import PortAllocator
from recibo_cli.parsing.documents import read_document
from tests.support.cli.subprocess_cli import SubprocessCli, parse_suggested_command, wait_for_stderr_line
from tests.support.docs import DOCUMENTATION_PAGES, extract_first_python_block
from tests.support.waiting import wait_until

FLOW_NAME = "merchant-review"
Span = dict[str, Any]


@pytest.fixture(scope="module")
def payments_port(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    ports = PortAllocator(tmp_path_factory.mktemp("ports") / "ports.json")
    yield ports["payments"]
    ports.release()


@pytest.fixture(scope="module")
def mesh(tmp_path_factory: pytest.TempPathFactory, payments_port: int) -> Iterator[DevMesh]:
    workspace_directory = tmp_path_factory.mktemp("example")
    copy_example(workspace_directory)
    with DevMesh(
        workspace_directory,
        env={"PAYMENTS_PORT": str(payments_port), "REVIEW_LOG": str(workspace_directory / "reviews.log")},
    ) as mesh:
        yield mesh


@pytest.fixture
def client(mesh: DevMesh) -> Iterator[Client]:
    (mesh.workspace_directory / "payments.sqlite3").unlink(missing_ok=True)
    with Client(mesh.status.api_url, mesh.status.token) as client:
        yield client


@pytest.fixture
def payments_url(mesh: DevMesh, client: Client, payments_port: int) -> Iterator[httpx.URL]:
    with run_payments_service(mesh.workspace_directory, payments_port) as url:
        yield url


@pytest.fixture
def risky_input(mesh: DevMesh) -> Any:
    return read_document(str(mesh.workspace_directory / "risky.json"))


def test_a_low_risk_merchant_is_cleared_with_no_approval(mesh: DevMesh) -> None:
    outcome = json.loads(
        SubprocessCli(mesh.workspace_directory, cold_start=True)("run", FLOW_NAME, "low-risk.yaml").stdout
    )
    assert (outcome["decision"], outcome["hold"]) == ("cleared", None)
    assert (outcome["risk"]["refund_rate"], outcome["risk"]["balance"]) == ("0.0557", "217.20")


def test_the_client_reference_example_runs_a_review(mesh: DevMesh, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(mesh.workspace_directory)
    namespace = read_document("low-risk.yaml")
    exec(extract_first_python_block("docs/reference/client.md"), namespace)
    assert namespace["outcome"]["decision"] == "cleared"


def test_an_approved_hold_waits_for_the_payments_service_and_prints_its_start_command(
    mesh: DevMesh, client: Client, payments_port: int
) -> None:
    recibo = SubprocessCli(mesh.workspace_directory, cold_start=True)
    with recibo.run_in_background("run", FLOW_NAME, "risky.json") as run:
        recibo(*parse_suggested_command(wait_for_stderr_line(run, "recibo approve"), "recibo approve"))
        wait_for_stderr_line(run, "python3 payments_service.py")
        with run_payments_service(mesh.workspace_directory, payments_port) as payments_url:
            outcome = json.loads(run.communicate()[0])
            assert fetch_payment_counts(payments_url) == {"holds": 1, "requests": 1}
    assert outcome["hold"] == {"hold_id": "hold-1", "amount": "5175.84", "currency": "EUR"}
    assert (outcome["risk"]["chargeback_ratio"], outcome["risk"]["velocity"]) == ("0.1667", 7)


def test_the_tutorials_commands_hold_the_payouts_once(mesh: DevMesh, client: Client, payments_url: httpx.URL) -> None:
    recibo, execution_id, stdout_by_command = SubprocessCli(mesh.workspace_directory, cold_start=True), "", {}
    for command in re.findall(
        r"^recibo ((?:run|ls|approve|show) .*)$",
        DOCUMENTATION_PAGES["docs/getting-started/tutorial.md"].read_text(),
        re.M,
    ):
        stdout_by_command[command] = recibo(*command.replace("ID", execution_id).split()).stdout
        if "--no-wait" in command:
            execution_id = stdout_by_command[command].strip()
            wait_until(lambda execution_id=execution_id: client.questions(execution_id=execution_id).items)
    assert execution_id in stdout_by_command["ls --questions"]
    assert all(
        fragment in stdout_by_command["show ID"] for fragment in ("risk-review", "hold-payouts", mesh.status.jaeger_url)
    )
    assert client.wait(execution_id).output["decision"] == "held"
    assert fetch_payment_counts(payments_url) == {"holds": 1, "requests": 1}


def test_a_rejected_hold_never_reaches_the_payments_service(
    client: Client, payments_url: httpx.URL, risky_input: Any
) -> None:
    execution_id = client.start(FLOW_NAME, risky_input).execution_id
    (question,) = wait_until(lambda: client.questions(execution_id=execution_id).items)
    client.reject(question.id)
    assert client.wait(execution_id).output["decision"] == "hold_rejected"
    assert fetch_payment_counts(payments_url) == {"holds": 0, "requests": 0}


def test_a_fraction_of_a_cent_is_rejected_with_the_field_path(client: Client, risky_input: Any) -> None:
    risky_input["transactions"][2]["amount"] = "1.005"
    with pytest.raises(ReciboError, match=r"transactions\W+2\W+amount"):
        client.run(FLOW_NAME, risky_input)


def test_the_payments_service_honours_idempotency_keys(payments_url: httpx.URL) -> None:
    def post_hold(amount: str) -> httpx.Response:
        order = {"amount": amount, "currency": "EUR"}
        return httpx.post(payments_url.join("/holds"), json=order, headers={"Idempotency-Key": "k"}, trust_env=False)

    assert post_hold("1.00").json() == post_hold("1.00").json()
    assert post_hold("2.00").status_code == 409
    assert fetch_payment_counts(payments_url) == {"holds": 1, "requests": 3}


def test_one_trace_runs_through_every_service_across_a_kill(
    mesh: DevMesh, client: Client, payments_url: httpx.URL, risky_input: Any
) -> None:
    execution = client.start(FLOW_NAME, risky_input)
    for event in client.events(execution.execution_id):
        if event.type == "call.completed" and event.detail["name"] == "risk-review":
            mesh.kill_process("orchestrator")
        elif event.type == "question.opened":
            client.approve(event.call_id)
    review, hold = client.calls(execution.execution_id).items
    assert (mesh.workspace_directory / "reviews.log").read_text().split().count(review.id) == 1
    assert fetch_payment_counts(payments_url) == {"holds": 1, "requests": 1}

    def find_ledger_span_paths() -> list[list[Span]] | None:
        spans = read_trace(mesh, execution.trace_id)
        paths = [get_span_path(span, spans) for span in spans.values() if span["service"] == "recibo-ledger"]
        has_run_span = any(span["name"] == f"run {FLOW_NAME}" for span in spans.values())
        return paths if has_run_span and len(paths) >= 2 and all(len(path) >= 5 for path in paths) else None

    paths = wait_until(find_ledger_span_paths, timeout=20)
    expected_tags = {"conversation_id": execution.conversation_id, "execution_id": execution.execution_id}
    for call, verb in ((review, "delegate"), (hold, "perform")):
        (path,) = (path for path in paths if path[-1]["tags"]["delegation_id"] == call.id)
        services = ["recibo-api", *["recibo-orchestrator"] * 2, f"recibo-worker-{call.name}", "recibo-ledger"]
        assert [span["service"] for span in path] == services
        assert [span["name"] for span in path[:3]] == [f"start {FLOW_NAME}", f"node {call.node}", f"{verb} {call.name}"]
        assert expected_tags.items() <= path[0]["tags"].items()
        for span in path[2:]:
            assert (expected_tags | {"delegation_id": call.id, "agent_id": call.name}).items() <= span["tags"].items()

    spans = read_trace(mesh, execution.trace_id)
    assert {get_span_path(span, spans)[0]["name"] for span in spans.values()} == {f"start {FLOW_NAME}"}
    assert {len(get_span_path(span, spans)) for span in spans.values() if span["name"] == f"run {FLOW_NAME}"} == {2}


def read_trace(mesh: DevMesh, trace_id: str) -> dict[str, Span]:
    response = httpx.get(f"{mesh.status.jaeger_url}/api/traces/{trace_id}", trust_env=False).json()
    return {
        span["spanID"]: {
            "name": span["operationName"],
            "service": trace["processes"][span["processID"]]["serviceName"],
            "parent": next((reference["spanID"] for reference in span["references"]), None),
            "tags": {tag["key"]: tag["value"] for tag in span["tags"]},
        }
        for trace in response["data"] or []
        for span in trace["spans"]
    }


def get_span_path(span: Span, spans: dict[str, Span]) -> list[Span]:
    """Return the ancestors of `span` that are in `spans`, starting at the root, followed by `span`."""
    return [*get_span_path(spans[span["parent"]], spans), span] if span["parent"] in spans else [span]
