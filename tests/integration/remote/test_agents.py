"""Remote A2A agents, tested against the A2A SDK's server."""

import pytest

from tests.support.remote.helpers import TOKEN, build_job_input, build_remote_entry
from tests.support.waiting import wait_until

SERVER_VARIANTS = ["new", "old", "new-polled", "old-polled", "new-rest", "old-rest"]


@pytest.fixture
def create_remote_mesh(create_mesh, a2a_server):
    def create(variant):
        entry = {"a2a": f"{a2a_server.url}/{variant}", "token_env": "REMOTE_TOKEN"}
        clerk = {"role": "Clerk", "output": "remote_contracts:Done", "memory": {"turns": 2}} | entry
        other_specialists = {"open": entry, "clerk": {"agent": clerk}}
        return create_mesh(
            specialists=build_remote_entry("quote", entry) | build_remote_entry("expiring", entry) | other_specialists
        )

    return create


def list_message_ids(a2a_server, tag):
    return [recorded_request["message"].message_id for recorded_request in a2a_server.requests_by_tag[tag]]


@pytest.mark.parametrize("variant", SERVER_VARIANTS)
def test_each_version_and_binding_supports_each_response_form(create_remote_mesh, a2a_server, tag, variant):
    mesh = create_remote_mesh(variant)
    for step in ("data", "chunks", "message"):
        for name in ("quote", "open"):
            run = mesh.start("call", build_job_input(name, job_tag := f"{tag}{name}{step}", step))
            assert run.output.get("done") == {"tag": job_tag, "serial": 1}, run.output
            (recorded_request,), (call,) = a2a_server.requests_by_tag[job_tag], run.calls
            assert (recorded_request["message"].message_id, recorded_request["message"].context_id) == (
                call.id,
                run.execution.conversation_id,
            )
            assert recorded_request["headers"]["a2a-version"] == ("0.3" if "old" in variant else "1.0")
            assert recorded_request["headers"]["authorization"] == f"Bearer {TOKEN}"


def test_agent_card_selects_data_or_text_input_and_no_number_is_rounded(create_remote_mesh, a2a_server, tag):
    mesh = create_remote_mesh("new")
    mesh.start("call", build_job_input("quote", f"{tag}-data", number=5))
    mesh.start("call", build_job_input("quote", f"{tag}-large", number=2**53 + 1))
    create_remote_mesh("new-polled").start("call", build_job_input("quote", tag))
    assert a2a_server.requests_by_tag[f"{tag}-data"][0]["text"] == ""
    assert str(2**53 + 1) in a2a_server.requests_by_tag[f"{tag}-large"][0]["text"]
    assert "JSON Schema" in a2a_server.requests_by_tag[tag][0]["text"]


@pytest.mark.parametrize("variant", ["new", "old-polled"])
@pytest.mark.parametrize("step", ["failed", "raise", "missing-field", "silent", "rounded", "long-fee"])
def test_failed_or_invalid_task_is_retried_with_a_new_message_id(create_remote_mesh, a2a_server, tag, variant, step):
    run = create_remote_mesh(variant).start("call", build_job_input("quote", tag, step))
    (call,) = run.calls
    assert run.output.get("done") == {"tag": tag, "serial": 2}, run.output
    assert list_message_ids(a2a_server, tag) == [call.id, f"{call.id}-2"]
    assert f"'quote' at {a2a_server.url}" in call.history[0].message
    assert TOKEN not in f"{call} {run.events}"


@pytest.mark.parametrize("step", ["reject", "requires_input", "requires_auth"])
def test_rejected_or_interrupted_task_fails_the_call_with_its_status_message(create_remote_mesh, a2a_server, tag, step):
    output = create_remote_mesh("new").start("call", build_job_input("quote", tag, step)).output
    (recorded_request,) = a2a_server.requests_by_tag[tag]
    assert output["message"].endswith("Not with Bearer ***.")
    assert (recorded_request["task"] in a2a_server.cancelled) == (step != "reject")


@pytest.mark.parametrize("variant", ["new", "old-polled"])
def test_task_of_a_lost_attempt_is_resumed(create_remote_mesh, a2a_server, tag, variant):
    mesh = create_remote_mesh(variant)
    for name in ("open", "clerk"):
        mesh.lose_reply(name)
        run = mesh.start("call", build_job_input(name, job_tag := f"{tag}{name}"))
        mesh.advance(5)
        assert (run.output["done"]["serial"], run.calls[0].attempts, len(a2a_server.requests_by_tag[job_tag])) == (
            1,
            2,
            1,
        )


def test_unknown_task_is_resent_with_the_same_message_id(create_mesh, a2a_server, tag, monkeypatch):
    monkeypatch.setenv("AGENT_URL", f"{a2a_server.url}/new")
    mesh = create_mesh(specialists=build_remote_entry("slow-retry", {"a2a_env": "AGENT_URL"}))
    mesh.lose_reply("slow-retry")
    run = mesh.start("call", build_job_input("slow-retry", tag))
    monkeypatch.setenv("AGENT_URL", f"{a2a_server.url}/old/.well-known/agent-card.json")
    mesh.advance(60)
    assert run.output["done"]["serial"] == 2
    assert list_message_ids(a2a_server, tag) == [run.calls[0].id] * 2


def test_task_survives_one_timeout_and_is_cancelled_after_the_last_attempt(create_remote_mesh, a2a_server, tag):
    run = create_remote_mesh("old").start("call", build_job_input("expiring", tag, "hold"))
    assert (run.output["category"], run.calls[0].attempts) == ("timeout", 2)
    assert a2a_server.url in run.output["message"]
    (recorded_request,) = a2a_server.requests_by_tag[tag]
    wait_until(lambda: recorded_request["task"] in a2a_server.cancelled)


@pytest.mark.parametrize(
    ("path", "category", "expected_message"),
    [
        (None, "not_applied", "can't be reached"),
        ("absent", "not_applied", "answered 404"),
        ("page.json", "invalid_output", "is not valid A2A"),
        ("grpc", "handler_error", "neither JSON-RPC nor HTTP+JSON"),
    ],
)
def test_error_names_an_unusable_agent(create_mesh, a2a_server, unreachable_url, tag, path, category, expected_message):
    origin = a2a_server.url if path else unreachable_url
    mesh = create_mesh(specialists=build_remote_entry("quote", {"a2a": f"{origin}/{path}?code=s3cret"}))
    output = mesh.start("call", build_job_input("quote", tag)).output
    assert output["category"] == category
    assert output["message"].startswith(f"The agent of 'quote' at {origin} ")
    assert expected_message in output["message"]
    assert "s3cret" not in output["message"]


def test_a_declared_agent_sends_its_role_and_memory_to_its_remote_engine(create_remote_mesh, a2a_server, tag):
    mesh = create_remote_mesh("old")
    mesh.start("call", build_job_input("clerk", f"{tag}-first"), conversation_id=tag)
    run = mesh.start("call", build_job_input("clerk", tag, "missing-field"), conversation_id=tag)
    assert run.output["done"] == {"tag": tag, "serial": 2}
    assert "Your role: Clerk" in a2a_server.requests_by_tag[tag][0]["text"]
    assert f"{tag}-first" in a2a_server.requests_by_tag[tag][0]["text"]


def test_remotes_take_part_in_a_plan(create_mesh, a2a_server, node):
    voters = {
        "data": {"a2a": f"{a2a_server.url}/new"},
        "text": {"a2a": f"{a2a_server.url}/old-polled"},
        "engine": {"agent": {"role": "Voter", "a2a": f"{a2a_server.url}/new"}},
        "node": {"url": node.url},
    }
    flows = {"decide": {"vote": {"topic": "Drinks", "voters": list(voters), "options": ["tea", "coffee"]}}}
    run = create_mesh(specialists=voters, flows=flows).start("decide", {"input": "Which?"})
    assert run.status == "completed", run.error
    assert {call.name: call.output["choice"] for call in run.calls} == dict.fromkeys(voters, "coffee")
