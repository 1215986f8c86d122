"""Token authentication, engine policy, and the confidentiality of provider API keys."""

import ast
import json
import signal
from types import SimpleNamespace

import psutil
import pytest
from openai import AsyncOpenAI

from recibo import Model
from recibo_contracts.errors import SetupError
from recibo_testing.fake_provider.server import Reply
from tests.support.docs import extract_first_python_block
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.gateway.helpers import (
    HTTP_CLIENT,
    WRONG_KEY,
    build_chat_request,
    build_delegation,
    build_failure_script,
    capture_gateway_error,
    list_requested_models,
    run_delegation,
)
from tests.support.gateway.providers import API_KEY_VARIABLE, PROVIDER_API_KEY, PROVIDER_KINDS
from tests.support.waiting import wait_until


def get_status_with_token(attempt, token):
    url, headers = f"{attempt.model['base_url']}/chat/completions", {"Authorization": f"Bearer {token}".strip()}
    return HTTP_CLIENT.post(url, json=build_chat_request(model="main"), headers=headers).status_code


def test_token_is_valid_only_for_its_own_call(start_attempt, providers):
    own_attempt, other_attempt = start_attempt(), start_attempt()
    (own_call_id, own_signature), (other_call_id, _) = (
        attempt.model["api_key"].split(".") for attempt in (own_attempt, other_attempt)
    )
    for token in (
        "",
        PROVIDER_API_KEY,
        own_call_id,
        f"{own_call_id}.{'0' * 40}",
        f"{other_call_id}.{own_signature}",
        f"{'0' * 28}-{'0' * 20}.{own_signature}",
    ):
        assert get_status_with_token(own_attempt, token) == 401, token
    assert providers.requests == []
    assert [own_attempt.request_completion(), own_attempt.request_completion(replica=1)] == ["Hello."] * 2
    assert (len(own_attempt.model_request_records), other_attempt.model_request_records) == (2, [])


@pytest.mark.parametrize("end", ["completed", "cancelled"])
def test_token_expires_when_its_call_ends(mesh, attempt, end):
    assert get_status_with_token(attempt, attempt.model["api_key"]) == 200
    if end == "completed":
        attempt.gate.open()
    else:
        mesh.client.cancel(attempt.execution_id)
    mesh.wait_for_status(attempt.execution_id, end)
    assert get_status_with_token(attempt, attempt.model["api_key"]) == 401


def test_retry_gets_a_new_token_and_invalidates_the_previous_token(mesh, start_attempt):
    first, retry_gate = start_attempt(then=build_scripted_response("fail")), Gate()
    mesh.target.enqueue_responses(first.gate.blocked_request.tag, retry_gate)
    first.gate.open()
    token = retry_gate.wait_until_reached().value["model"]["api_key"]
    statuses = [get_status_with_token(first, first.model["api_key"]), get_status_with_token(first, token)]
    retry_gate.open()
    assert statuses == [401, 200]


def test_token_expires_at_the_deadline_while_the_ledger_is_stopped(mesh, start_attempt):
    attempt = start_attempt(timeout=3, attempts=1)
    mesh.signal_replica(mesh.get_replica("ledger"), signal.SIGSTOP)
    try:
        wait_until(lambda: get_status_with_token(attempt, attempt.model["api_key"]) == 401)
    finally:
        mesh.resume_replicas()


def test_api_key_is_sent_only_to_its_provider(mesh, attempt, providers, collector):
    outputs = [json.dumps(attempt.model)]
    for kind in PROVIDER_KINDS:
        for reply in (
            Reply(f"No quota for {PROVIDER_API_KEY}.", status=400),
            Reply("x" * 370 + PROVIDER_API_KEY, status=404),
            Reply("Well."),
        ):
            providers.script = lambda request, reply=reply: reply
            outputs.append(attempt.post(build_chat_request(model=kind)).text)
        outputs.append(attempt.post(build_chat_request(model=f"{kind}-bad-key")).text)
    assert sum("No quota for [key]" in text for text in outputs) == len(PROVIDER_KINDS)
    assert not any(attempt.model["api_key"] in repr(request) for request in providers.requests)

    def list_gateway_spans():
        trace = collector.list_trace_spans(mesh.client.execution(attempt.execution_id).trace_id)
        return [span.raw for span in trace if span.service == "recibo-gateway"]

    wait_until(lambda: len(list_gateway_spans()) == 4 * len(PROVIDER_KINDS))
    outputs += [
        json.dumps(list_gateway_spans()),
        mesh.read_service_logs(),
        repr(attempt.model_request_records),
        HTTP_CLIENT.get(f"{mesh.get_replica('gateway').url}/metrics").text,
    ]
    outputs.append(repr(psutil.Process(attempt.gate.blocked_request.pid).environ()))
    for key in (PROVIDER_API_KEY, WRONG_KEY):
        assert not [text for text in outputs if key[:10] in text]


def test_missing_api_key_fails_startup_and_names_the_variable(mesh):
    replica_without_key = mesh.add_replica("gateway")
    mesh.services["gateway"].remove(replica_without_key)
    with pytest.raises(SetupError, match=f"{API_KEY_VARIABLE}, which is not set"), replica_without_key:
        pass


@pytest.mark.parametrize(("name", "engine"), [("named", "second"), ("private", "second"), ("anyone", "nowhere")])
def test_forbidden_engine_is_rejected_without_retry(mesh, providers, name, engine):
    failure = run_delegation(mesh, build_delegation(build_chat_request(model=engine), name=name))
    assert (failure["category"], failure["attempts"], providers.requests) == ("model_forbidden", 1, [])
    assert engine in failure["message"]


@pytest.mark.parametrize(("name", "fallback"), [("anyone", "second"), ("named", "third"), ("private", "third")])
def test_fallback_skips_forbidden_engines(start_attempt, providers, name, fallback):
    attempt = start_attempt(name=name)
    providers.script = build_failure_script("first", status=500)
    assert attempt.request_completion("first") == fallback
    assert list_requested_models(providers) == ["first", fallback]
    providers.script = build_failure_script()
    assert attempt.request_completion("first") == "first"


def test_request_fails_when_its_only_fallback_is_forbidden(start_attempt, providers):
    attempt = start_attempt(name="private")
    providers.script = build_failure_script("only-forbidden", status=500)
    assert capture_gateway_error(attempt.request_completion, "only-forbidden")[0] == "model_unavailable"
    assert list_requested_models(providers) == ["only-forbidden"] * 3


def test_default_engine_is_the_first_in_the_specialists_engine_list(mesh, providers):
    providers.script = build_failure_script()
    assert run_delegation(mesh, build_delegation(build_chat_request(), name="named")) == ["first"]


@pytest.mark.parametrize("name", ["extra_body", "context_window_fallbacks", "custom_llm_provider", "max_new_tokens"])
def test_parameters_that_override_the_model_or_output_limit_are_rejected(attempt, providers, name):
    assert (
        attempt.post(build_chat_request(model="main") | {name: {"model": "second"}}).status_code,
        providers.requests,
    ) == (400, [])


async def test_documented_client_example_gets_a_response(attempt):
    namespace = {
        "AsyncOpenAI": AsyncOpenAI,
        "ctx": SimpleNamespace(model=Model(**attempt.model)),
        **build_chat_request(),
    }
    await eval(
        compile(
            extract_first_python_block("docs/guides/models.md"), "models.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        ),
        namespace,
    )
    assert namespace["answer"].choices[0].message.content == "Hello."
