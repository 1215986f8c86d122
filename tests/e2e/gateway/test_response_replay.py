"""A retry after a crash replays the responses that were already paid for. Other retries send new requests."""

import threading

from recibo_testing.fake_provider.server import Reply
from tests.support.fake_external_service import build_scripted_response
from tests.support.gateway.helpers import (
    build_chat_request,
    build_counter_script,
    build_delegation,
    list_model_requests,
    run_delegation,
)
from tests.support.waiting import wait_until


def test_worker_crash_costs_no_extra_tokens_even_with_a_request_in_flight(mesh, providers, tag):
    next_response, released = build_counter_script(), threading.Event()
    providers.script = lambda request: Reply(next_response(request), hold=released if request.text == "last" else None)
    requests = [
        build_chat_request(text, model="first", stream=text == "streamed")
        for text in ("same", "same", "streamed", "last")
    ]
    execution_id = mesh.start_flow("tokens", calls=[build_delegation(*requests, name="private", tag=tag)])
    try:
        wait_until(lambda: providers.seen("last"))
        mesh.kill_and_restart("private")
        wait_until(lambda: [record.attempt for record in list_model_requests(mesh, execution_id)].count(2) == 4)
    finally:
        released.set()
    assert mesh.wait_for_output(execution_id)["results"] == [[f"Answer {number}." for number in (1, 2, 3, 4)]]
    assert len(providers.requests) == 4
    usage = [
        (record.attempt, record.source, record.output_tokens) for record in list_model_requests(mesh, execution_id)
    ]
    assert usage == [(1, "provider", 5)] * 4 + [(2, "journal", None)] * 4
    assert mesh.execute_sql("select tokens from recibo.spending where execution_id = %s", execution_id) == [(4 * 15,)]
    response_rows = mesh.execute_sql(
        "select response from recibo.model_requests where starts_with(call_id, %s)", execution_id
    )
    assert [b"choices" in response for (response,) in response_rows if response] == [False] * 4


def test_retry_after_an_invalid_response_sends_a_new_request(mesh, providers, tag):
    providers.script = build_counter_script()
    mesh.target.enqueue_responses(
        tag, build_scripted_response("return", result="not the output's type"), build_scripted_response("fail")
    )
    assert run_delegation(mesh, build_delegation(build_chat_request(), tag=tag)) == ["Answer 3."]


def test_retry_after_a_provider_outage_replays_earlier_responses(mesh, providers):
    replies = iter(["One.", Reply(status=405), "Two.", Reply(status=405), "Three."])
    providers.script = lambda request: next(replies)
    assert run_delegation(
        mesh, build_delegation(build_chat_request("1"), build_chat_request("2"), build_chat_request("3"))
    ) == ["One.", "Two.", "Three."]


def test_responses_are_not_replayed_to_another_call(mesh, providers):
    providers.script = build_counter_script()
    assert [run_delegation(mesh, build_delegation(build_chat_request())) for _ in range(2)] == [
        ["Answer 1."],
        ["Answer 2."],
    ]
