"""Tests of the flow that need no servers and no bank: `python -m pytest`."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import pytest
from terms import Reservation, refund, release, reserve

from recibo import Context
from recibo.testing import Mesh, Run


def fake_bank_handler(order: object, ctx: Context) -> Reservation:
    return Reservation(reservation=1)


@pytest.fixture
def mesh() -> Iterator[Mesh]:
    with Mesh(
        Path(__file__).with_name("recibo.yaml"),
        handlers={reserve: fake_bank_handler, release: fake_bank_handler, refund: fake_bank_handler},
    ) as mesh:
        yield mesh


def start_dispute(mesh: Mesh, amount: int) -> Run:
    return mesh.start("dispute", {"order": "A-1", "amount": Decimal(amount)})


def list_applied_effects(run: Run) -> list[str]:
    return [call.name for call in run.calls if call.state == "completed"]


def test_a_small_refund_needs_no_approval(mesh: Mesh) -> None:
    assert start_dispute(mesh, 99).output["refunded"] == "99"


def test_an_edit_resets_earlier_approvals(mesh: Mesh) -> None:
    run = start_dispute(mesh, 120)
    mesh.approve(by="ana", roles=["finance"])
    mesh.approve(by="bo", roles=["finance"], edits={"amount": "80"})
    assert list_applied_effects(run) == ["reserve"]
    mesh.approve(by="ana", roles=["finance"])
    assert (run.output["refunded"], list_applied_effects(run)) == ("80", ["reserve", "refund"])


def test_an_expiry_releases_the_reservation(mesh: Mesh) -> None:
    run = start_dispute(mesh, 120)
    mesh.advance("2m")
    assert (run.status, list_applied_effects(run)) == ("failed", ["reserve", "release"])


def test_a_rejection_releases_the_reservation(mesh: Mesh) -> None:
    run = start_dispute(mesh, 120)
    mesh.reject(by="ana", roles=["finance"])
    assert (run.status, list_applied_effects(run)) == ("failed", ["reserve", "release"])
