"""Remote HTTP services, tested against a Node.js server."""

from urllib.parse import unquote

import pytest

from tests.support.remote.helpers import TOKEN, build_job_input, build_remote_entry

REJECTION_STATUSES = [400, 401, 402, 403, 404, 405, 410, 411, 413, 414, 415, 422, 431]
AMBIGUOUS_STATUSES = [202, 204, 301, 302, 303, 307, 308, 408, 409, 499, 500, 502, 503, 504]
INVALID_RESPONSES = ["html", "missing-field", "gzip", "flood"]


@pytest.fixture
def create_remote_mesh(create_mesh, node):
    def create(**entry):
        entry = entry or {"url": f"{node.url}/do"}
        effects = build_remote_entry("pay-lookup", entry | {"lookup_url": f"{node.url}/find"})
        for name in ("pay", "pay-idempotent", "pay-expiring", "pay-nothing"):
            effects |= build_remote_entry(name, entry)
        return create_mesh(
            specialists=build_remote_entry("quote", entry) | build_remote_entry("expiring", entry), effects=effects
        )

    return create


def test_every_attempt_has_the_input_the_ids_and_one_key(create_remote_mesh, node, tag):
    conversation = "Zoë & co/1"
    run = create_remote_mesh().start(
        "call", build_job_input("quote", tag, 503, number=2**70), conversation_id=conversation
    )
    assert run.output["done"] == {"tag": tag, "serial": 2}
    (call,) = run.calls
    for attempt, recorded_request in enumerate(node.list_received_requests(tag), 1):
        headers = recorded_request["headers"]
        assert recorded_request["job"] == {"tag": tag, "script": [503], "number": 2**70}
        assert headers["idempotency-key"] == headers["recibo-delegation-id"] == call.id
        assert (headers["recibo-execution-id"], headers["recibo-attempt"]) == (call.execution_id, str(attempt))
        assert unquote(headers["recibo-conversation-id"]) == conversation


def test_rejection_fails_the_call_without_a_retry(create_remote_mesh, node, tag):
    mesh = create_remote_mesh()
    for status in REJECTION_STATUSES:
        for name in ("pay", "quote"):
            output = mesh.start("call", build_job_input(name, job_tag := f"{tag}{name}{status}", status)).output
            assert output["category"] == "not_applied"
            assert output["message"].startswith(f"The service of '{name}' at {node.url} answered {status}")
            assert len(node.list_received_requests(job_tag)) == 1


def test_effect_with_an_ambiguous_response_is_in_doubt_after_one_request(create_remote_mesh, node, tag):
    mesh = create_remote_mesh()
    for step in (*AMBIGUOUS_STATUSES, *INVALID_RESPONSES, "drop", "cut"):
        (call,) = mesh.start("call", build_job_input("pay", job_tag := f"{tag}{step}", step)).calls
        assert (step, call.state, len(node.list_received_requests(job_tag))) == (step, "in_doubt", 1)
        assert f"'pay' at {node.url}" in call.history[0].message


@pytest.mark.parametrize(
    ("step", "category", "requests"),
    [
        *[(step, "invalid_output", 2) for step in INVALID_RESPONSES],
        *[(step, "handler_error", 2) for step in (500, 202, "drop", "cut")],
        (307, "handler_error", 1),
        (429, "not_applied", 2),
    ],
)
def test_a_specialists_failure_is_typed_and_names_it(create_remote_mesh, node, tag, step, category, requests):
    output = create_remote_mesh().start("call", build_job_input("quote", tag, step, step)).output
    assert (output["category"], len(node.list_received_requests(tag))) == (category, requests)
    assert f"'quote' at {node.url}" in output["message"]


def test_deadline_applies_to_a_missing_and_to_a_slow_response(create_remote_mesh, node, tag):
    mesh = create_remote_mesh()
    output = mesh.start("call", build_job_input("expiring", tag, "hang", "drip")).output
    assert (output["category"], output["message"]) == ("timeout", f"No result from {node.url} within 1.5 s.")
    assert mesh.start("call", build_job_input("pay-expiring", f"{tag}-pay", "hang")).calls[0].state == "in_doubt"


@pytest.mark.parametrize("fault", ["refused", "tls"])
def test_an_effect_that_never_connected_is_not_applied(create_remote_mesh, node, unreachable_url, tag, fault):
    url = unreachable_url if fault == "refused" else node.url.replace("http", "https")
    run = create_remote_mesh(url=url).start("call", build_job_input("pay", tag))
    assert (run.output["category"], run.calls[0].attempts) == ("not_applied", 2)
    assert f"at {url} can't be reached" in run.output["message"]


def test_rejection_does_not_resolve_an_earlier_unknown_outcome(create_remote_mesh, tag):
    assert (
        create_remote_mesh().start("call", build_job_input("pay-idempotent", tag, "drop", 400)).calls[0].state
        == "in_doubt"
    )


def test_an_idempotent_effect_is_sent_again_and_applied_once(create_remote_mesh, node, tag):
    assert create_remote_mesh().start("call", build_job_input("pay-idempotent", tag, "drop")).output["done"] == {
        "tag": tag,
        "serial": 1,
    }
    assert len(node.list_received_requests(tag)) == 2


def test_an_empty_body_is_null(create_remote_mesh, tag):
    assert create_remote_mesh().start("call", build_job_input("pay-nothing", tag, 204)).calls[0].state == "completed"


def test_retry_after_counts_no_attempt_until_the_wait_limit(create_remote_mesh, node, tag):
    mesh = create_remote_mesh()
    recovering_run, exhausted_run = (
        mesh.start("call", build_job_input("pay", f"{tag}{n}", *["busy"] * n)) for n in (3, 99)
    )
    mesh.advance(29)
    assert len(node.list_received_requests(f"{tag}3")) == 1
    mesh.advance("1h")
    assert recovering_run.output["done"]["serial"] == 4
    assert (exhausted_run.output["category"], len(node.list_received_requests(f"{tag}99"))) == ("not_applied", 12)


def test_lookup_resolves_an_unknown_outcome_unless_it_returns_404(create_remote_mesh, node, tag):
    mesh = create_remote_mesh()
    assert mesh.start("call", build_job_input("pay-lookup", tag, "drop")).output["done"] == {"tag": tag, "serial": 1}
    assert [recorded_request["url"] for recorded_request in node.list_received_requests(tag)] == ["/do", "/find"]
    unapplied_run = mesh.start("call", build_job_input("pay-lookup", f"{tag}-lost", 500))
    misrouted_run = mesh.start("call", build_job_input("pay-lookup", f"{tag}-404", "drop", *[404] * 50))
    assert unapplied_run.calls[0].state == "in_doubt"
    mesh.advance("5m")
    assert unapplied_run.output["category"] == "not_applied"
    assert misrouted_run.calls[0].state == "in_doubt"


def test_lookup_that_returns_null_leaves_the_effect_in_doubt(create_mesh, node, tag):
    mesh = create_mesh(
        effects=build_remote_entry("pay-untyped", {"url": f"{node.url}/do", "lookup_url": f"{node.url}/find"})
    )
    run = mesh.start("call", build_job_input("pay-untyped", tag, "drop", *["null"] * 50))
    mesh.advance("5m")
    assert [recorded_request["url"] for recorded_request in node.list_received_requests(tag)].count("/do") == 1
    assert run.calls[0].state == "in_doubt"


def test_secrets_reach_the_service_and_no_message(create_remote_mesh, node, tag, monkeypatch, capfd):
    path = "/hooks/s3cret-in-path?code=s3cret%2Fin-query"
    monkeypatch.setenv("REMOTE_URL", node.url + path)
    monkeypatch.setenv("REMOTE_KEY", 's3cret"in-header\n')
    mesh = create_remote_mesh(url_env="REMOTE_URL", token_env="REMOTE_TOKEN", headers_env={"X-Key": "REMOTE_KEY"})
    run = mesh.start("call", build_job_input("quote", tag, 500, 400))
    recorded_request = node.list_received_requests(tag)[0]
    assert (recorded_request["url"], recorded_request["headers"]["authorization"]) == (path, f"Bearer {TOKEN}")
    assert "at $REMOTE_URL answered 400" in run.output["message"]
    visible_text = f"{run.output} {run.calls} {run.events} {capfd.readouterr()}"
    assert "s3cret" not in visible_text
    assert TOKEN not in visible_text


@pytest.mark.parametrize("value", ["", "s3cret", "http://me:s3cret@127.0.0.1", "http://127.0.0.1:s3cret", "a\ns3cret"])
def test_invalid_url_variable_applies_nothing_and_is_not_disclosed(create_remote_mesh, tag, monkeypatch, value):
    monkeypatch.setenv("REMOTE_URL", value)
    output = create_remote_mesh(url_env="REMOTE_URL").start("call", build_job_input("pay", tag)).output
    assert output["category"] == "not_applied"
    assert "REMOTE_URL" in output["message"]
    assert "s3cret" not in output["message"]


def test_with_no_contract_the_callers_type_is_checked(create_mesh, node, tag):
    mesh = create_mesh(specialists={"quote": {"url": node.url}}, effects={"pay-idempotent": {"url": node.url}})
    assert mesh.start("call", build_job_input("quote", tag, "missing-field")).output["done"] == {
        "tag": tag,
        "serial": 2,
    }
    assert mesh.start("call", build_job_input("pay-idempotent", f"{tag}-pay", "drop")).calls[0].state == "in_doubt"


def test_the_kit_replaces_remotes_by_name(create_mesh, unreachable_url, tag):
    def fake_handler(job, ctx):
        return {"tag": tag, "serial": 7}

    specialists = build_remote_entry("quote", {"a2a": unreachable_url}) | {"open": {"url": unreachable_url}}
    effects = build_remote_entry("pay", {"url_env": "UNSET_URL", "lookup_url": unreachable_url})
    mesh = create_mesh(dict.fromkeys(("quote", "open", "pay"), fake_handler), specialists=specialists, effects=effects)
    for name in ("quote", "open", "pay"):
        assert mesh.start("call", build_job_input(name, tag)).output["done"]["serial"] == 7
