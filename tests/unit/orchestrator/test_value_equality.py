"""Business keys, replay and approval edits compare inputs by value, not by representation."""

import dataclasses
import json
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from itertools import combinations
from typing import Annotated, Any, Final, Literal, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from pydantic import BaseModel, create_model

from recibo import Applied, Approval, Effect, perform, sleep
from recibo.agents._tools import REUSED_NOTICE, format_effect_result
from recibo.testing import Mesh
from recibo_contracts.serialization.codec import Codec
from recibo_contracts.serialization.value_identity import compute_identity
from recibo_platform.json_schema.equality import are_documents_equal
from tests.support.testing_kit.flows import Bank
from tests.support.testing_kit.format_1 import TAG_FLOWS, run_format_1_tag_scenario, store_format_1_calls

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
EQUALITY_CLASSES = [
    [Decimal("50.00"), Decimal("50.0"), Decimal("5E+1"), 50, 50.0],
    [Decimal("-0"), Decimal("0.00"), Decimal("0E+9999"), 0, -0.0],
    [Decimal("0.50"), 0.5],
    [Decimal("0.10"), Decimal("1E-1")],
    [Decimal("1E+999999"), Decimal("10E+999998")],
    [NOON, NOON.astimezone(timezone(timedelta(hours=2)))],
    [{Decimal("0.10"): {Decimal("2.0")}}, {Decimal("0.1"): {2}}],
    *([value] for value in ("50", "50.0", "50.00", "0.1", 0.1, False, Decimal("-0.1"), Decimal("0.01"))),
    *([value] for value in (Decimal("0.1" + "0" * 40 + "1"), NOON.replace(tzinfo=None), "2026-01-02T12:00:00Z")),
    [datetime.min.replace(tzinfo=timezone(timedelta(hours=2)))],
]


def get_digest(value):
    return compute_identity(value).digest


def test_values_share_an_identity_only_with_equal_values():
    digests = [{get_digest(value) for value in values} for values in EQUALITY_CLASSES]
    assert [len(class_digests) for class_digests in digests] == [1] * len(digests)
    assert len(set().union(*digests)) == len(digests)


def test_random_numbers_share_an_identity_exactly_when_they_are_equal():
    rng = random.Random(0)
    decimals = [Decimal(rng.choice([-5, 0, 1, 5, 10, 25, 50, 100])).scaleb(rng.randint(-3, 3)) for _ in range(60)]
    numbers = [(number, get_digest(number)) for value in decimals for number in (value, float(value), int(value))]
    for (first, first_digest), (second, second_digest) in combinations(numbers, 2):
        assert (first_digest == second_digest) == (first == second), (first, second)


type ChargeTag = Literal["charge"]
type RefundTag = Annotated[Literal["refund"], "A comment."]


def test_a_tag_that_is_declared_through_an_alias_or_a_qualifier_is_part_of_the_identity():
    tags = [(ChargeTag, "charge"), (RefundTag, "refund")]
    assert len({get_digest(create_model("Member", kind=tag)()) for tag in tags}) == 2
    tags += [(Final[Literal["hold"]], "hold"), (Annotated[Literal["void"], 1], "void")]
    digests = {get_digest(dataclasses.make_dataclass("Member", [("kind", *tag)])()) for tag in tags}
    assert len(digests - {get_digest({})}) == 4


def test_a_number_that_equals_a_default_of_another_type_is_omitted():
    model = create_model("Fee", amount=(Decimal, 0))
    assert get_digest(model()) == get_digest(model(amount="0.00")) != get_digest(model(amount="0.01"))


class LineItem(BaseModel):
    amount: Decimal | None


@pytest.mark.parametrize(
    ("value_type", "first", "second", "expected"),
    [
        (Decimal, "120.00", 120, True),
        (Decimal, "0.10", 0.1, True),
        (Decimal, "120.00", "120.01", False),
        (str, "120.00", "120", False),
        (Decimal | str, "120.00", "120", False),
        (Any, "120.00", "120", False),
        (Any, 1, True, False),
        (Any, 1, 1.0, True),
        (datetime, "2026-01-02T12:00:00Z", "2026-01-02T14:00:00+02:00", True),
        (datetime, "2026-01-02T12:00:00Z", "2026-01-02T12:00:00", False),
        (list[LineItem], [{"amount": "1.0"}], [{"amount": "1"}], True),
        (dict[str, Decimal], {"a": "1.0"}, {"a": "1"}, True),
        (tuple[Decimal, str], ["1.0", "1"], ["1", "1"], True),
        (tuple[Decimal, str], ["1", "1.0"], ["1", "1"], False),
        (set[int], [1, 2], [2, 1], True),
        (list[int], [1, 2], [2, 1], False),
    ],
)
def test_documents_are_compared_by_the_type_in_their_schema(value_type, first, second, expected):
    assert (
        are_documents_equal(first, second, json.loads(Codec(value_type, "The value").validation_schema.text))
        == expected
    )


class Payment(BaseModel):
    amount: Decimal
    memo: str = ""


class State(TypedDict, total=False):
    payment: dict[str, str]
    applied: Applied[Payment, str]


pay = Effect("pay", Payment, str)
pay_approved = Effect("pay", Payment, str, approval=Approval(["finance"], count=3, editable=["amount", "memo"]))


@pytest.fixture
def payments():
    return []


def create_mesh(effect, payments):
    async def pay_once(state):
        applied = await perform(effect, Payment(**state["payment"]), key="invoice", with_input=True)
        await sleep(1)
        return {"applied": applied}

    def send_payment(payment, ctx):
        payments.append(str(payment.amount))
        return "paid"

    graph = StateGraph(State).add_node(pay_once).add_edge(START, "pay_once")
    return Mesh(flows={"pay": graph}, handlers={effect: send_payment})


def start_payment(mesh, **payment):
    return mesh.start("pay", {"payment": payment})


def test_an_equal_input_reuses_the_result_of_a_business_key(payments):
    with create_mesh(pay, payments) as mesh:
        first, second = (start_payment(mesh, amount=amount, memo="1.0") for amount in ("50.00", "50.0"))
        assert start_payment(mesh, amount="50.00", memo="1.00").error.category == "key_conflict"
        mesh.advance(1)
        assert [run.output["applied"].get("reused") for run in (first, second)] == [None, True]
    assert payments == ["50.00"]


def test_a_call_and_a_key_stored_in_format_1_are_matched(payments):
    with create_mesh(pay, payments) as mesh:
        with store_format_1_calls():
            format_1_run = start_payment(mesh, amount="50.00")
        later_run = start_payment(mesh, amount="50.00")
        assert start_payment(mesh, amount="51.00").error.category == "key_conflict"
        mesh.advance(1)
        assert (format_1_run.status, len(format_1_run.calls), later_run.calls[0].reuses) == (
            "completed",
            2,
            format_1_run.calls[0].id,
        )
    assert payments == ["50.00"]


def test_a_key_stored_in_format_1_is_compared_by_value(payments):
    with create_mesh(pay, payments) as mesh:
        with store_format_1_calls():
            format_1_run = start_payment(mesh, amount="50.00", memo="1.0")
        for amount in ("50.0", "50", "5E+1"):
            assert start_payment(mesh, amount=amount, memo="1.0").calls[0].reuses == format_1_run.calls[0].id
        assert start_payment(mesh, amount="50.0", memo="1.00").error.category == "key_conflict"
        assert start_payment(mesh, amount="50.01", memo="1.0").error.category == "key_conflict"
    assert payments == ["50.00"]


def test_a_key_stored_in_format_1_distinguishes_the_members_of_a_union():
    bank = Bank()
    with Mesh(flows=TAG_FLOWS, handlers=bank.build_handlers()) as mesh:
        run_format_1_tag_scenario(mesh, bank)


def test_submitting_an_equal_value_is_not_an_edit(payments):
    with create_mesh(pay_approved, payments) as mesh:
        start_payment(mesh, amount="120.00", memo="1.0")
        mesh.approve(by="ana")
        mesh.approve(by="bo", edits={"amount": 120})
        assert (mesh.questions[0].revision, len(mesh.questions[0].votes)) == (0, 2)
        mesh.approve(by="cy", edits={"amount": "120", "memo": "1.00"})
        (question,) = mesh.questions
        assert (question.revision, len(question.votes), question.payload) == (
            1,
            1,
            {"amount": "120.00", "memo": "1.00"},
        )


def test_a_reused_result_is_prefixed_with_the_reuse_notice():
    payment = Payment(amount=1)
    assert format_effect_result(pay, payment, Applied(input=payment, output="paid")) == "paid"
    assert (
        format_effect_result(pay, payment, Applied(input=payment, output="paid", reused=True))
        == f"{REUSED_NOTICE}\n\npaid"
    )
