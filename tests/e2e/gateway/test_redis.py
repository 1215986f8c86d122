"""Rate limits and the response cache: shared by two replicas through Redis, and degraded without it."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from recibo import Client
from recibo_platform.encryption.keyring import CIPHERTEXT_MARKER
from recibo_testing.fake_provider.server import Reply
from tests.support.fake_external_service import build_scripted_response
from tests.support.gateway.helpers import (
    build_chat_request,
    build_counter_script,
    build_delegation,
    build_failure_script,
    capture_gateway_error,
    run_delegation,
)
from tests.support.waiting import wait_until


def test_request_rate_limit_is_shared_across_replicas(attempt, providers):
    providers.script = build_failure_script()
    with ThreadPoolExecutor(10) as pool:
        responses = list(pool.map(lambda index: attempt.request_completion("few-requests", replica=index), range(10)))
    assert sorted(responses) == ["few-requests"] * 3 + ["spare"] * 7


def test_token_rate_limit_is_shared_across_replicas(attempt, providers):
    providers.script = build_failure_script()
    responses = [attempt.request_completion("few-tokens", replica=index, max_tokens=1000) for index in range(5)]
    assert responses == ["few-tokens"] * 3 + ["spare"] * 2
    assert attempt.model_request_records[-1].fallbacks[0].reason == "the limit of tokens per minute was reached"


def test_rate_limit_is_reported_when_there_is_no_fallback_or_time_to_wait(start_attempt, providers):
    attempt = start_attempt(timeout=30)
    attempt.request_completion("one-request")
    category, message = capture_gateway_error(attempt.request_completion, "one-request", replica=1)
    assert (category, "requests per minute" in message, len(providers.requests)) == ("model_unavailable", True, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_cache_serves_an_identical_request_on_any_replica(start_attempt, providers, tag, stream):
    providers.script = build_counter_script()
    first, second = start_attempt(), start_attempt()
    assert (
        first.request_completion("cached", tag, stream=stream)
        == second.request_completion("cached", tag, stream=stream, replica=1)
        == "Answer 1."
    )
    assert [(record.source, record.input_tokens) for record in second.model_request_records] == [("cache", None)]
    assert second.request_completion("cached", tag, stream=stream, temperature=1) == "Answer 2."
    assert [second.request_completion("main", tag, stream=stream) for _ in range(2)] == ["Answer 3.", "Answer 4."]


def test_cache_is_not_shared_between_capabilities(start_attempt, providers, tag):
    providers.script = build_counter_script()
    assert [start_attempt(name=name).request_completion("cached", tag) for name in ("anyone", "private")] == [
        "Answer 1.",
        "Answer 2.",
    ]


def test_cache_is_not_shared_between_tenants(mesh, providers, tag):
    providers.script = build_counter_script()
    answers = []
    for tenant in ("acme", "globex", None, "acme"):
        with Client(mesh.get_replica("api").url, "token-root", tenant=tenant) as client:
            delegation = build_delegation(build_chat_request(tag, model="cached"))
            answers += client.run("free", {"calls": [delegation]})["results"][0]
    assert answers == ["Answer 1.", "Answer 2.", "Answer 3.", "Answer 1."]


def test_errors_and_truncated_responses_are_not_cached(attempt, providers, tag):
    replies = iter([Reply(status=404), Reply("Half", finish_reason="length"), "Whole."])
    providers.script = lambda request: next(replies)
    capture_gateway_error(attempt.request_completion, "cached", tag)
    assert [attempt.request_completion("cached", tag) for _ in range(3)] == ["Half", "Whole.", "Whole."]


def test_retry_after_an_invalid_response_replaces_the_cache_entry(mesh, providers, tag):
    providers.script = build_counter_script()
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"))
    assert run_delegation(mesh, build_delegation(build_chat_request(tag, model="cached"), tag=tag)) == ["Answer 2."]
    assert run_delegation(mesh, build_delegation(build_chat_request(tag, model="cached"))) == ["Answer 2."]


def test_cache_entry_is_encrypted_and_an_undecryptable_entry_is_a_miss(mesh, attempt, providers, redis_client, tag):
    providers.script = build_counter_script()
    initial_keys = set(redis_client.keys("*:cache:*"))
    attempt.request_completion("cached", tag)
    (key,) = set(redis_client.keys("*:cache:*")) - initial_keys
    ciphertext = redis_client.get(key)
    assert ciphertext.startswith(CIPHERTEXT_MARKER)
    assert b"Answer" not in ciphertext
    assert 0 < redis_client.ttl(key) <= 3600
    corrupted, with_unknown_key_id = (
        ciphertext[:-1] + bytes([ciphertext[-1] ^ 1]),
        CIPHERTEXT_MARKER + bytes(4) + ciphertext[5:],
    )
    plaintext = b'{"choices": [{"message": {"content": "Planted."}}]}'
    for index, value in enumerate([corrupted, with_unknown_key_id, ciphertext[:9], plaintext], 2):
        redis_client.set(key, value)
        assert [attempt.request_completion("cached", tag) for _ in range(2)] == [f"Answer {index}."] * 2


def test_after_a_flush_each_replica_keeps_its_own_count_and_the_cache_refills(attempt, providers, redis_client, tag):
    providers.script = build_failure_script()
    attempt.request_completion("cached", tag)
    assert [attempt.request_completion("flushed") for _ in range(3)] == ["flushed"] * 3
    redis_client.flushall()
    assert [attempt.request_completion("flushed", replica=index) for index in (0, 1)] == ["spare", "flushed"]
    for _ in range(2):
        attempt.request_completion("cached", tag)
    assert [record.source for record in attempt.model_request_records[-2:]] == ["provider", "cache"]


def test_requests_local_rate_limits_and_budgets_work_without_redis(start_attempt, providers, redis_server):
    attempt, budgeted_attempt = start_attempt(), start_attempt("tokens")

    def is_cache_shared():
        text = uuid.uuid4().hex
        return attempt.request_completion("cached", text) == attempt.request_completion("cached", text, replica=1)

    redis_server.stop_child()
    try:
        providers.script = build_failure_script()
        for replica in (0, 1):
            assert [attempt.request_completion("no-redis", replica=replica) for _ in range(4)] == ["no-redis"] * 3 + [
                "spare"
            ]
        providers.script = build_counter_script()
        assert not is_cache_shared()
        assert capture_gateway_error(budgeted_attempt.request_completion, "main", "x" * 6000)[0] == "budget_exceeded"
    finally:
        providers.script = build_counter_script()
        redis_server.start()
        wait_until(is_cache_shared)
