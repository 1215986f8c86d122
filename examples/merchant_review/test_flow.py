"""The flow's tests. They need no server: run `pytest` in this directory."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import yaml

from contracts import Hold, HoldReceipt, hold_payouts
from recibo import Context
from recibo.testing import Mesh

WORKSPACE_DIRECTORY = Path(__file__).parent
RISKY = json.loads((WORKSPACE_DIRECTORY / "risky.json").read_text())
OFFICER_ROLES = ["risk-officer"]

Holds = dict[str, HoldReceipt]


@pytest.fixture
def holds() -> Holds:
    """Return the holds that the fake payments service has applied, by idempotency key."""
    return {}


@pytest.fixture
def mesh(holds: Holds) -> Iterator[Mesh]:
    """Yield a mesh with the workspace's flow and specialist, and a fake handler for the effect."""

    def hold(order: Hold, ctx: Context) -> HoldReceipt:
        receipt = HoldReceipt(hold_id=f"h-{len(holds) + 1}", amount=order.amount, currency=order.currency)
        return holds.setdefault(ctx.idempotency_key, receipt)

    with Mesh(WORKSPACE_DIRECTORY / "recibo.yaml", handlers={hold_payouts: hold}) as mesh:
        yield mesh


def test_a_low_risk_merchant_is_cleared_with_no_approval(mesh: Mesh) -> None:
    review: Any = yaml.safe_load((WORKSPACE_DIRECTORY / "low-risk.yaml").read_text())
    run = mesh.start("merchant-review", review)
    assert run.output["decision"] == "cleared"
    assert [call.name for call in run.calls] == ["risk-review"]


def test_payouts_are_held_only_once_an_officer_approves(mesh: Mesh, holds: Holds) -> None:
    run = mesh.start("merchant-review", RISKY)
    assert run.questions[0].payload["merchant_id"] == "m-4821"
    assert not holds

    mesh.approve(by="ana", roles=OFFICER_ROLES)
    assert run.output["decision"] == "held"
    assert len(holds) == 1


def test_a_rejected_hold_is_not_applied(mesh: Mesh, holds: Holds) -> None:
    run = mesh.start("merchant-review", RISKY)
    mesh.reject(by="ana", roles=OFFICER_ROLES, comment="A seasonal peak.")
    assert run.output["decision"] == "hold_rejected"
    assert not holds


def test_an_unanswered_approval_expires_after_a_week(mesh: Mesh, holds: Holds) -> None:
    run = mesh.start("merchant-review", RISKY)
    mesh.advance("7d")
    assert run.error is not None
    assert run.error.category == "expired"
    assert not holds


def test_a_hold_whose_reply_is_lost_is_sent_again_and_applied_once(mesh: Mesh, holds: Holds) -> None:
    mesh.lose_reply(hold_payouts)
    run = mesh.start("merchant-review", RISKY)
    mesh.approve(by="ana", roles=OFFICER_ROLES)
    mesh.advance("1m")
    assert run.output["hold"]["hold_id"] == "h-1"
    assert run.calls[-1].attempts == 2
    assert len(holds) == 1
