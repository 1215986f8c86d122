"""Engine failures: retries, fallback, the circuit breaker, `Retry-After`, and the errors that a flow receives."""

import threading
import time

import pytest

from recibo_gateway import circuit_breaker
from recibo_testing.fake_provider.server import Reply
from tests.support.gateway.helpers import (
    build_chat_request,
    build_delegation,
    build_failure_script,
    capture_gateway_error,
    list_requested_models,
    run_delegation,
)
from tests.support.gateway.providers import MODELS, PROVIDER_KINDS

parametrize_provider_kinds = pytest.mark.parametrize("kind", PROVIDER_KINDS)


@parametrize_provider_kinds
def test_unreachable_provider_is_a_typed_error_that_the_ledger_retries(mesh, kind):
    attempts = 2 if kind == "openai" else 1
    failure = run_delegation(mesh, build_delegation(build_chat_request(model=f"{kind}-dead"), attempts=attempts))
    assert (failure["category"], failure["attempts"]) == ("model_unavailable", attempts)
    assert f"`{kind}-dead`: cannot connect to 127.0.0.1:" in failure["message"]


@parametrize_provider_kinds
def test_invalid_api_key_is_a_typed_error_that_names_its_variable(mesh, kind):
    failure = run_delegation(mesh, build_delegation(build_chat_request(model=f"{kind}-bad-key")))
    assert (failure["category"], failure["attempts"]) == ("model_auth", 1)
    assert "the provider rejected the key in WRONG_KEY" in failure["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_transient_errors_are_retried_with_backoff_and_recorded(attempt, providers, stream):
    replies, request_times = iter([Reply(status=500), Reply("Hi.", break_after=0), "Recovered."]), []
    providers.script = lambda request: request_times.append(time.monotonic()) or next(replies)
    assert attempt.request_completion("main", stream=stream) == "Recovered."
    (record,) = attempt.model_request_records
    assert (record.engine, record.retries, record.fallbacks, record.error) == ("main", 2, (), None)
    assert request_times[1] - request_times[0] >= 0.375
    assert request_times[2] - request_times[1] >= 0.75


def test_retries_are_bounded_and_one_request_does_not_open_the_breaker(mesh, attempt, providers):
    providers.script = build_failure_script("main", text="Down.", status=502)
    category, message = capture_gateway_error(attempt.request_completion, "main")
    assert (category, "502: Down" in message, len(providers.requests)) == ("model_unavailable", True, 3)
    providers.script = build_failure_script()
    assert attempt.request_completion("main") == "main"


def test_insufficient_quota_is_not_classified_as_a_rate_limit(attempt, providers):
    providers.script = build_failure_script("main", status=429, code="insufficient_quota")
    category, message = capture_gateway_error(attempt.request_completion, "main")
    assert (category, "no credit" in message, len(providers.requests)) == ("model_auth", True, 1)
    providers.script = build_failure_script()
    assert attempt.request_completion("main") == "main"


def test_fallbacks_are_tried_in_order_and_recorded(attempt, providers):
    providers.script = build_failure_script("first", "second", text="Overloaded.", status=503)
    assert attempt.request_completion("first") == "third"
    assert list_requested_models(providers) == ["first", "second", "third"]
    (record,) = attempt.model_request_records
    assert (record.engine, record.error) == ("third", None)
    reason = "the provider returned HTTP 503: Overloaded"
    assert [(fallback.engine, fallback.reason) for fallback in record.fallbacks] == [
        ("first", reason),
        ("second", reason),
    ]
    providers.script = build_failure_script()
    assert [attempt.request_completion("first"), attempt.request_completion("second")] == ["first", "second"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_fallback_may_be_another_provider(attempt, providers, stream):
    providers.script = build_failure_script("mixed", status=500)
    assert attempt.request_completion("mixed", stream=stream) == MODELS["anthropic"]


def test_engine_timeout_triggers_fallback(attempt, providers):
    unset_event = threading.Event()
    providers.script = build_failure_script("slow", text="Late.", hold=unset_event)
    assert attempt.request_completion("slow") == "spare"
    assert attempt.model_request_records[0].fallbacks[0].reason == "the request timed out after 0.3 s"


def test_rejected_request_does_not_fall_back(attempt, providers):
    providers.script = build_failure_script("first", text="Too long.", status=400)
    for _ in range(circuit_breaker.FAILURE_THRESHOLD + 1):
        assert capture_gateway_error(attempt.request_completion, "first")[0] == "model_rejected"
    assert list_requested_models(providers) == ["first"] * (circuit_breaker.FAILURE_THRESHOLD + 1)


def test_embeddings_never_fall_back_to_another_model(attempt, providers):
    providers.script = build_failure_script("text-embedding-3-small", status=405)
    assert (
        capture_gateway_error(attempt.client.embeddings.create, model="openai-vectors", input="a")[0]
        == "model_unavailable"
    )
    assert list_requested_models(providers) == ["text-embedding-3-small"]


def test_repeated_failures_open_the_circuit_breaker(attempt, providers):
    providers.script = build_failure_script("breaks", status=500)
    assert {attempt.request_completion("breaks") for _ in range(circuit_breaker.FAILURE_THRESHOLD + 2)} == {"spare"}
    assert list_requested_models(providers).count("breaks") == circuit_breaker.FAILURE_THRESHOLD
    assert "the circuit breaker is open" in attempt.model_request_records[-1].fallbacks[0].reason


@parametrize_provider_kinds
def test_retry_waits_for_the_retry_after_delay(attempt, providers, kind):
    request_times = []

    def script(request):
        request_times.append(time.monotonic())
        return Reply(status=503, retry_after=0.3) if len(request_times) == 1 else "Now."

    providers.script = script
    assert attempt.request_completion(kind) == "Now."
    first, second = request_times
    assert second - first >= 0.3


def test_retry_after_applies_to_later_requests(attempt, providers):
    providers.script = build_failure_script("paused", status=429, retry_after=600)
    assert [attempt.request_completion("paused"), attempt.request_completion("paused")] == ["spare", "spare"]
    assert list_requested_models(providers) == ["paused", "spare", "spare"]


def test_retry_after_beyond_the_deadline_fails_immediately(attempt, providers):
    providers.script = build_failure_script("long-pause", text="Slow down.", status=429, retry_after=3000)
    category, message = capture_gateway_error(attempt.request_completion, "long-pause")
    assert (category, "429: Slow down" in message, len(providers.requests)) == ("model_unavailable", True, 1)
