"""`Client` and `AsyncClient`, against an in-process cluster."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel

from recibo import ApiError, AsyncClient, Client, ExecutionFailed, InvalidPayload


class Price(BaseModel):
    value: Decimal


def test_run_accepts_a_model_and_returns_the_requested_output_type(client: Client) -> None:
    price = Price(value=Decimal("12345678901234567.89"))
    assert client.run("echo", price, output=Price) == price
    with pytest.raises(InvalidPayload, match="value"):
        client.run("echo", {"value": "free"}, output=Price)


def test_a_value_that_json_cannot_represent_is_rejected_with_its_field_path(client: Client) -> None:
    with pytest.raises(InvalidPayload, match=r"value\.1\.rate: JSON has no nan"):
        client.start("echo", {"value": [0, {"rate": float("nan")}]})


def test_a_failed_run_raises_with_the_typed_error(client: Client) -> None:
    with pytest.raises(ExecutionFailed, match="simulated failure") as raised:
        client.run("steps", {"do": "shout", "text": "flaky"})
    assert raised.value.error == client.execution(raised.value.execution_id).error


def test_a_timeout_leaves_the_execution_running(client: Client) -> None:
    execution_id = client.start("steps", {"do": "signal", "text": ""}).execution_id
    with pytest.raises(TimeoutError, match=execution_id):
        client.wait(execution_id, timeout=0)
    client.signal(execution_id, "go", {"n": 1})
    assert client.wait(execution_id).output == {"result": {"n": 1}}


@pytest.mark.parametrize("execution_id", ["..", "?status=failed", "a#b", "é x"])
def test_an_id_never_changes_the_route(client: Client, execution_id: str) -> None:
    with pytest.raises(ApiError) as raised:
        client.execution(execution_id)
    assert raised.value.status in (404, 422)


def test_lists_are_paginated_and_a_single_delegation_needs_no_graph(client: Client) -> None:
    older, newer = (client.start("echo", {}, conversation_id="paged").execution_id for _ in range(2))
    first_page = client.executions(conversation_id="paged", limit=1)
    second_page = client.executions(conversation_id="paged", limit=1, cursor=first_page.next)
    assert [execution.execution_id for execution in first_page.items + second_page.items] == [newer, older]
    assert {flow.name for flow in client.flows().items} == {"echo", "steps"}
    assert client.delegate("shout", "hi", wait=60).output == "HI"


async def test_the_async_client_runs_executions_concurrently(mesh) -> None:
    async with AsyncClient(mesh.get_replica("api").url, "token-root") as client:
        outputs = await asyncio.gather(*(client.run("echo", {"value": number}) for number in range(5)))
        assert outputs == [{"value": number} for number in range(5)]
        started = await client.start("steps", {"do": "shout", "text": "a\u2028b"})
        events = [event async for event in client.events(started.execution_id)]
    assert events[-1].type == "execution.completed"
