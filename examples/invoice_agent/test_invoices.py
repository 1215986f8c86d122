"""Tests that run the Agno agent against a scripted model, with no servers: `python -m pytest`."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from recibo.testing import Mesh, Provider, Reply, Request, ToolCall

INPUT = {"message": "Please pay invoice INV-7, for 120 euros."}


def reply_as_clerk(request: Request) -> Reply | str:
    """Request the payment, and then report the tool's result."""
    if request.tool_results:
        return request.tool_results[-1]
    return Reply(tool_calls=[ToolCall("pay", {"invoice": "INV-7", "amount": "120"}, id="call_1")])


@pytest.fixture
def provider() -> Iterator[Provider]:
    with Provider(reply_as_clerk) as provider:
        yield provider


@pytest.fixture
def payment_log(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.chdir(tmp_path)
    return tmp_path / "payments.log"


@pytest.fixture
def mesh(provider: Provider) -> Iterator[Mesh]:
    with Mesh(Path(__file__).with_name("recibo.yaml"), provider=provider) as mesh:
        yield mesh


def test_an_approval_after_three_days_pays_once(mesh: Mesh, provider: Provider, payment_log: Path) -> None:
    run = mesh.start("invoices", INPUT)
    mesh.advance("3d")
    assert not payment_log.exists()

    mesh.approve(by="ana", roles=["finance"])
    assert run.output["report"] == "Paid 120 for INV-7."
    assert payment_log.read_text() == "INV-7 120\n"
    # The agent ran again after the approval, and its first model response was replayed.
    assert len(provider.requests) == 2
    delegation, payment = run.calls
    assert delegation.attempts == 1
    assert (payment.parent_call_id, payment.tool_name, payment.tool_call_id) == (delegation.id, "pay", "call_1")


def test_the_agent_reports_a_rejection(mesh: Mesh, payment_log: Path) -> None:
    run = mesh.start("invoices", INPUT)
    mesh.reject(by="ana", roles=["finance"], comment="Unknown supplier.")
    assert "Unknown supplier." in run.output["report"]
    assert not payment_log.exists()
