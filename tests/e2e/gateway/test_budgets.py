"""Each request reserves its maximum cost from the execution's budget."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import openai
import pytest

from recibo_testing.fake_provider.server import Reply
from tests.support.fake_external_service import build_scripted_response
from tests.support.gateway.helpers import (
    BUDGET_TOKENS,
    BUDGET_USD,
    build_chat_request,
    build_delegation,
    build_failure_script,
    capture_gateway_error,
    list_model_requests,
    list_requested_models,
    run_delegation,
)
from tests.support.gateway.providers import RawReply
from tests.support.gateway.wire_formats import anthropic, google
from tests.support.waiting import wait_until

INPUT_TOKENS = 40
BUDGETS = {
    "tokens": (BUDGET_TOKENS, lambda input_tokens, output_tokens: input_tokens + output_tokens),
    "money": (
        Decimal(BUDGET_USD),
        lambda input_tokens, output_tokens: Decimal(2 * input_tokens + 10 * output_tokens) / 10**6,
    ),
}
parametrize_budget_flows = pytest.mark.parametrize("flow", BUDGETS)


def reply_with_max_tokens(request, hold=None):
    """Return a reply that uses the request's whole output limit."""
    return Reply("Much.", input_tokens=INPUT_TOKENS, output_tokens=request.body["max_tokens"], hold=hold)


def assert_budget_is_exhausted(providers, flow):
    """Assert that the usage that the provider counted is close to the budget and does not exceed it."""
    budget, compute_cost = BUDGETS[flow]
    spent = sum(compute_cost(INPUT_TOKENS, request.body["max_tokens"]) for request in providers.requests)
    assert budget - compute_cost(200, 200) < spent <= budget


@parametrize_budget_flows
def test_fifty_parallel_calls_of_two_specialists_cannot_overspend(mesh, providers, flow):
    released = threading.Event()
    providers.script = lambda request: reply_with_max_tokens(request, released)
    calls = [
        build_delegation(build_chat_request(model="first", max_tokens=200), name=name)
        for name in ("anyone", "named") * 25
    ]
    execution_id = mesh.start_flow(flow, calls=calls)
    try:
        # Wait until all 50 requests are recorded. The provider has not responded to any.
        wait_until(lambda: len(list_model_requests(mesh, execution_id)) == 50)
    finally:
        released.set()
    results = mesh.wait_for_output(execution_id)["results"]
    failures = [result for result in results if result != ["Much."]]
    assert {(failure["category"], failure["attempts"]) for failure in failures} == {("budget_exceeded", 1)}
    assert len(results) - len(failures) == len(providers.requests)
    assert_budget_is_exhausted(providers, flow)


@pytest.mark.parametrize(
    ("flow", "call_options"), [("tokens", {"in_child": True}), ("free", {"budget": BUDGET_TOKENS})]
)
def test_budget_applies_to_child_executions_and_when_set_by_a_policy(mesh, providers, flow, call_options):
    providers.script = reply_with_max_tokens
    calls = [build_delegation(build_chat_request(model="first", max_tokens=200)) | call_options for _ in range(50)]
    results = mesh.wait_for_output(mesh.start_flow(flow, calls=calls))["results"]
    assert {result["category"] for result in results if result != ["Much."]} == {"budget_exceeded"}
    assert_budget_is_exhausted(providers, "tokens")


@parametrize_budget_flows
def test_budget_is_enforced_across_replicas(start_attempt, providers, flow):
    attempt, providers.script = start_attempt(flow), reply_with_max_tokens

    def request_from_replica(index):
        try:
            return attempt.request_completion("main", replica=index)
        except openai.APIStatusError as error:
            return error.code

    with ThreadPoolExecutor(50) as pool:
        assert set(pool.map(request_from_replica, range(50))) == {"Much.", "budget_exceeded"}
    assert_budget_is_exhausted(providers, flow)


def test_cheap_requests_succeed_when_their_combined_reservations_exceed_the_budget(start_attempt):
    attempt = start_attempt("tokens")
    with ThreadPoolExecutor(12) as pool:
        assert set(
            pool.map(lambda index: attempt.request_completion("main", replica=index, max_tokens=2000), range(12))
        ) == {"Hello."}


def test_retries_share_the_budget_and_the_error_reports_the_amounts(mesh, providers, tag):
    providers.script = lambda request: Reply("Much.", input_tokens=INPUT_TOKENS, output_tokens=2450)
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"), build_scripted_response("fail"))
    failure = run_delegation(
        mesh, build_delegation(build_chat_request(model="main", max_tokens=2450), tag=tag, attempts=5), "tokens"
    )
    assert (failure["category"], failure["attempts"], len(providers.requests)) == ("budget_exceeded", 3, 2)
    assert "budget of 5,000 tokens can't cover this request: 4,980 tokens used" in failure["message"]
    assert run_delegation(mesh, build_delegation(build_chat_request(model="main")), "tokens") == ["Much."]


def test_response_truncated_by_the_budget_fails_with_budget_exceeded(start_attempt, providers):
    providers.script = lambda request: Reply("Half", finish_reason="length")
    assert (
        capture_gateway_error(start_attempt("tokens").request_completion, "main", max_tokens=9000)[0]
        == "budget_exceeded"
    )
    assert providers.requests[0].body["max_tokens"] < BUDGET_TOKENS


def test_provider_error_costs_nothing_and_unreported_usage_costs_the_reservation(start_attempt, providers):
    attempt = start_attempt("tokens")
    providers.script = build_failure_script("first", status=500)
    assert attempt.request_completion("first", max_tokens=3000) == "second"
    providers.script = lambda request: Reply("Uncounted.", usage=False)
    for _ in range(2):
        attempt.request_completion("first", max_tokens=3000)
    *full_limits, reduced_limit = [request.body["max_tokens"] for request in providers.requests]
    assert full_limits == [3000] * 3
    assert reduced_limit < BUDGET_TOKENS - 3000


@pytest.mark.parametrize("engine", ["spare", "unlisted"])
def test_unpriced_model_is_forbidden_under_a_usd_budget(mesh, providers, engine):
    failure = run_delegation(mesh, build_delegation(build_chat_request(model=engine)), "money")
    assert (failure["category"], providers.requests) == ("model_forbidden", [])
    assert "has no known `price`" in failure["message"]
    assert run_delegation(mesh, build_delegation(build_chat_request(model=engine)), "tokens") == ["Hello."]


def test_unpriced_engine_falls_back_to_a_priced_engine(start_attempt, providers):
    attempt = start_attempt("money")
    attempt.request_completion("unpriced")
    assert list_requested_models(providers) == ["main"]
    assert "no known `price`" in attempt.model_request_records[0].fallbacks[0].reason


@pytest.mark.parametrize("stream", [False, True])
def test_google_continuation_token_does_not_cause_a_second_request(start_attempt, providers, stream):
    def script(request):
        response = google.build_response_body(request, Reply("Much.", output_tokens=2000))
        if len(providers.requests) < 4:
            response["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": "bW9yZQ=="}
        return RawReply(google.format_sse_frame(response) if stream else json.dumps(response))

    providers.script = script
    response = start_attempt("tokens").post(build_chat_request(model="google", max_tokens=2000, stream=stream))
    assert (len(providers.requests), '"finish_reason":"length"' in response.text) == (1, True)


@pytest.mark.parametrize(
    "fields",
    [{"model": "google", "tools": [{"url_context": {}}]}, {"model": "openai", "web_search_options": {}}],
    ids=["google", "openai"],
)
def test_provider_hosted_tool_is_rejected_under_a_budget(start_attempt, providers, fields):
    response = start_attempt("tokens").post(build_chat_request(**fields))
    assert (response.status_code, providers.requests) == (400, [])
    assert "budget" in response.json()["error"]["message"]


def test_priority_tier_is_reserved_and_charged_at_its_own_price(start_attempt, providers):
    providers.script = lambda request: Reply("Much.", input_tokens=0, output_tokens=1000)
    attempt = start_attempt("money")
    attempt.request_completion("openai", max_tokens=9000, service_tier="priority")
    usd_per_token = Decimal("3.6") / 10**6
    assert providers.requests[0].body["max_completion_tokens"] * usd_per_token <= Decimal(BUDGET_USD)
    assert attempt.model_request_records[0].usd == 1000 * usd_per_token


@pytest.mark.parametrize(
    ("requested", "served", "usd"), [("priority", "default", "0.002"), ("auto", "priority", "0.0036")]
)
def test_price_is_that_of_the_tier_in_the_response(attempt, providers, requested, served, usd):
    usage = {"prompt_tokens": 0, "completion_tokens": 1000, "total_tokens": 1000}
    completion = {"choices": [{"message": {"content": "Much."}}], "usage": usage, "service_tier": served}
    providers.script = lambda request: RawReply(json.dumps(completion))
    attempt.post(build_chat_request(model="openai", service_tier=requested))
    assert attempt.model_request_records[0].usd == Decimal(usd)


def test_anthropic_one_hour_cache_writes_are_charged_at_their_own_price(start_attempt, providers):
    cache_creation = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 1000}
    usage = {
        "input_tokens": 0,
        "output_tokens": 0,
        "cache_creation_input_tokens": 1200,
        "cache_creation": cache_creation,
    }
    providers.script = lambda request: RawReply(
        json.dumps(anthropic.build_response_body(request, Reply("Yes.")) | {"usage": usage})
    )
    attempt = start_attempt("money")
    attempt.request_completion("anthropic", max_tokens=100)
    assert attempt.model_request_records[0].usd == Decimal(250 + 2000) / 10**6
