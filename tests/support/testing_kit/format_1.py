"""Makes the test kit store calls under the identities of format 1."""

import contextlib
from decimal import Decimal
from typing import Literal
from unittest import mock

from recibo import Effect, perform
from recibo._internal import durable_calls
from recibo_contracts.serialization.value_identity import ValueIdentity, compute_identity
from recibo_orchestrator.execution import call_opener
from recibo_orchestrator.execution.call_factory import begin_call
from tests.support.testing_kit.flows import Order, build_sequential_graph

type ChargeTag = Literal["charge"]
type RefundTag = Literal["refund"]


class Charge(Order):
    kind: ChargeTag = "charge"
    fee: Decimal


class Refund(Order):
    kind: RefundTag = "refund"
    fee: Decimal


async def pay_tagged_order(state):
    order = {"charge": Charge, "refund": Refund}[state["steps"][0]](ref="a", fee=state["steps"][1])
    return {"results": [await perform(Effect("pay", Charge | Refund, str), order, key="a")]}


TAG_FLOWS = {"tagged": build_sequential_graph(pay_tagged_order)}


@contextlib.contextmanager
def store_format_1_calls():
    def compute_format_1_identity(*arguments):
        return ValueIdentity(*[compute_identity(*arguments).format_1_digest] * 2)

    def begin_format_1_call(*arguments, **options):
        call = begin_call(*arguments, **options)
        call.receipt.input_identity = None
        return call

    with (
        mock.patch.object(durable_calls, "compute_identity", compute_format_1_identity),
        mock.patch.object(call_opener, "begin_call", begin_format_1_call),
    ):
        yield


def run_format_1_tag_scenario(mesh, bank):
    with store_format_1_calls():
        stored = mesh.start("tagged", {"steps": ["charge", "1.50"]})
    for fee in ("1.50", "1.5"):
        assert mesh.start("tagged", {"steps": ["charge", fee]}).calls[0].reuses == stored.calls[0].id
    assert mesh.start("tagged", {"steps": ["refund", "1.50"]}).error.category == "key_conflict"
    assert len(bank.log) == 1
