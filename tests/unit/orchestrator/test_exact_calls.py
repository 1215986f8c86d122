"""Durable calls reject unknown fields and imprecise decimals instead of dropping or rounding them."""

from decimal import Decimal
from unittest import mock

import pytest
from langchain_core.output_parsers.openai_tools import parse_tool_call

from recibo import Capability, Effect, delegate, effect_tool, perform, sleep
from recibo._internal import durable_calls
from recibo.testing import Mesh
from recibo_contracts.errors import InvalidPayload
from recibo_contracts.serialization.exact_json import parse_json
from recibo_orchestrator.execution import call_factory
from tests.support.testing_kit.exact_input import (
    BY_ALIAS,
    BY_NAME,
    EXACT_FLOWS,
    MISSPELLED,
    Payment,
    build_graph,
    run_early_signal_scenario,
)

HIGH_PRECISION_AMOUNT = "12345678901234567.89"
pay, quote = Effect("pay", Payment, str), Capability("quote", Payment, str)


def store_format_1_receipts():
    return mock.patch.object(call_factory, "_STORAGE_FORMAT", None)


def create_mesh(node, received_payments):
    handlers = dict.fromkeys((pay, quote), lambda payment, ctx: received_payments.append(payment) or "done")
    return Mesh(flows={"flow": build_graph(node)}, handlers=handlers)


def test_a_child_rejects_an_unknown_field_unless_format_1_requested_it():
    with Mesh(flows=EXACT_FLOWS) as mesh:
        run = mesh.start("parent", {"value": MISSPELLED})
        for _ in range(2):
            assert run.children[0].error.category == "invalid_input"
            assert "payment.options.dryrun: there is no such field" in run.error.message
            run.retry()
        assert [mesh.start("parent", {"value": value}).output["value"] for value in (BY_NAME, BY_ALIAS)] == [True] * 2
        with store_format_1_receipts():
            assert mesh.start("parent", {"value": MISSPELLED}).output["value"] is False


def test_an_early_signal_with_an_unknown_field_fails_its_wait_and_is_discarded():
    with Mesh(flows=EXACT_FLOWS) as mesh:
        run_early_signal_scenario(mesh)


@pytest.mark.parametrize(("call", "contract"), [(perform, pay), (delegate, quote)])
def test_a_dict_with_an_unknown_field_is_rejected_unless_format_1_recorded_its_call(call, contract):
    async def node(state):
        output = await call(contract, state["value"])
        await sleep("1h")
        return {"value": output}

    with create_mesh(node, received_payments := []) as mesh:
        assert "options.dryrun: there is no such field" in mesh.start("flow", {"value": MISSPELLED}).error.message
        for value in (BY_NAME, BY_ALIAS):
            mesh.start("flow", {"value": value})
        with store_format_1_receipts(), mock.patch.object(durable_calls, "_reject_unknown_fields"):
            format_1_run = mesh.start("flow", {"value": MISSPELLED})
        mesh.advance("1h")
        assert format_1_run.output["value"] == "done"
        assert [payment.options.dry_run for payment in received_payments] == [True, True, False]


def test_a_tool_requires_a_high_precision_decimal_to_be_a_string():
    async def node(state):
        function = {"name": "pay", "arguments": f'{{"amount": {state["value"]}}}'}
        return {"value": await effect_tool(pay).ainvoke(parse_tool_call({"function": function})["args"])}

    with create_mesh(node, received_payments := []) as mesh:
        for literal in (HIGH_PRECISION_AMOUNT, "100000000000000000.01", "0.123456789012345678"):
            output = mesh.start("flow", {"value": literal}).output["value"]
            assert "amount: this JSON number has too many digits" in output
            assert "Send it as a string" in output
        exact_literals = [f'"{HIGH_PRECISION_AMOUNT}"', "19.99", "9999999999999.99", "12345678901234567891"]
        for literal in exact_literals:
            mesh.start("flow", {"value": literal})
        assert [payment.amount for payment in received_payments] == [
            Decimal(text.strip('"')) for text in exact_literals
        ]


def test_the_rounding_check_applies_only_to_floats_in_decimal_fields():
    codec = Capability("mixed", tuple[float, dict[str, Decimal | None]], str).input
    codec.reject_rounded_decimals([1 / 3, {"fee": 0.1, "none": None, "literal": parse_json(HIGH_PRECISION_AMOUNT)}])
    with pytest.raises(InvalidPayload, match="fee: this JSON number"):
        codec.reject_rounded_decimals([0.1, {"fee": 1 / 3}])
