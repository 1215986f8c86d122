"""JWT principals against a real API: the permissions of each role, and the audit record of each action."""

import httpx
import pytest

from tests.e2e.recovery.support import wait_for_first_call
from tests.e2e.security.test_nats_users import FLOWS
from tests.support.api.access_table import ROWS
from tests.support.api.helpers import assert_problem_response, build_auth_headers
from tests.support.api.targets import MISSING_TARGET, build_request
from tests.support.cluster import ROLES_BY_PRINCIPAL
from tests.support.fake_external_service import build_scripted_response
from tests.support.security.oidc_issuer import AUDIENCE, FakeIssuer


@pytest.fixture(scope="module")
def issuer():
    with FakeIssuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def mesh(new_cluster, issuer):
    with new_cluster(FLOWS, workers=("pay-approved",)) as cluster:
        cluster.env |= {"RECIBO_OIDC_ISSUER": issuer.url, "RECIBO_OIDC_AUDIENCE": AUDIENCE}
        cluster.env["RECIBO_OIDC_IDENTITY_CLAIM"] = "sub"  # As in a database that was upgraded from 0.1.0.
        cluster.start()
        yield cluster


@pytest.fixture(scope="module")
def api(mesh):
    with httpx.Client(base_url=f"{mesh.get_replica('api').url}/v1", timeout=90, trust_env=False) as client:
        yield client


@pytest.fixture
def jwt_headers(issuer):
    def build_headers(principal, **claims):
        return {
            "Authorization": f"Bearer {issuer.issue_jwt(sub=principal, roles=ROLES_BY_PRINCIPAL[principal], **claims)}"
        }

    return build_headers


def fetch_event_principals(mesh, execution_id):
    """Return `(event type, principal)` for each event after the start that names a principal."""
    events = mesh.client.events(execution_id, follow=False)
    return [(event.type, event.detail["by"]) for event in events if "by" in event.detail][1:]


def test_roles_from_a_jwt_claim_apply_like_those_of_an_api_token_and_a_wildcard_grants_none(api, jwt_headers):
    for row in ROWS:
        if not row.request.split()[1].startswith(("/v1/executions/", "/v1/bulk/", "/v1/sinks")):
            continue
        method, path, body = build_request(row, MISSING_TARGET)
        url = api.base_url.join(path)
        for name in ROLES_BY_PRINCIPAL:
            token_name = "ana" if name == "root" else name  # An officer has no role for these routes either.
            expected_status = api.request(method, url, json=body, headers=build_auth_headers(token_name)).status_code
            assert api.request(method, url, json=body, headers=jwt_headers(name)).status_code == expected_status, path
        assert "expired" in assert_problem_response(
            api.request(method, url, json=body, headers=jwt_headers("olga", exp=1)), 401
        )


def test_a_jwt_subject_is_distinct_from_an_api_token_of_the_same_name(api, jwt_headers, tag):
    first, other, repeat = (
        api.post(
            "/flows/one-question/executions", json={"input": {}}, headers=headers | {"Idempotency-Key": tag}
        ).json()
        for headers in (jwt_headers("sam"), build_auth_headers("sam"), jwt_headers("sam"))
    )
    assert first["execution_id"] == repeat["execution_id"] != other["execution_id"]
    assert (first["requested_by"], other["requested_by"]) == ("oidc:sam", "sam")


def test_a_requester_cannot_approve_with_another_sub_and_the_same_stable_identity(mesh, api, issuer, tag):
    def post_request(person, subject, path, body):
        token = issuer.issue_jwt(sub=f"{person}-{subject}", uid=person, cid=subject, roles=["operator", "officer"])
        return api.post(path, json=body, headers={"Authorization": f"Bearer {token}"})

    def send_vote(person, execution_id):
        (question,) = mesh.wait_for_questions(execution_id)
        return post_request(person, "console", f"/questions/{question.id}/answer", {"answer": {"approved": True}})

    def assert_only_bo_approves(response):
        execution_id = response.raise_for_status().json()["execution_id"]
        assert "others must approve" in assert_problem_response(send_vote("ana", execution_id), 403)
        send_vote("bo", execution_id).raise_for_status()
        mesh.wait_for_output(execution_id)
        return execution_id

    start = {"input": {"tag": tag, "name": "pay-approved"}, "conversation_id": tag}
    execution_id = assert_only_bo_approves(post_request("ana", "cli", "/flows/one-call/executions", start))
    # A run with a checkpoint rewrites `repeated_by`, and must keep its own requester's stable identity there.
    thread_url = str(api.base_url.join(f"/threads/{tag}"))
    checkpoint = api.get(f"{thread_url}/state", headers=build_auth_headers("root")).json()["checkpoint"]
    run = {"assistant_id": "one-call", "input": start["input"], "checkpoint": checkpoint}
    assert_only_bo_approves(post_request("ana", "cli", f"{thread_url}/runs", run))

    response = post_request(
        "bo", "cli", f"/executions/{execution_id}/fork", {"input": start["input"], "repeat_effects": True}
    )
    assert response.is_success, response.text
    fork_id = response.json()["execution_id"]
    for person in ("ana", "bo"):
        assert "others must approve" in assert_problem_response(send_vote(person, fork_id), 403)


def test_an_approval_requires_its_role_and_events_record_the_approver_and_resolver(mesh, api, jwt_headers, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("fail", execute_first=True))
    execution_id = mesh.start_flow("one-call", tag=tag, name="pay-approved")
    call_id, approval_body = mesh.wait_for_questions(execution_id)[0].id, {"answer": {"approved": True}}
    for principal in ("root", "sam"):
        assert_problem_response(
            api.post(f"/questions/{call_id}/answer", json=approval_body, headers=jwt_headers(principal)), 404
        )
    for principal in ("vic", "olga"):
        assert "officer" in assert_problem_response(
            api.post(f"/questions/{call_id}/answer", json=approval_body, headers=jwt_headers(principal)), 403
        )
    api.post(f"/questions/{call_id}/answer", json=approval_body, headers=jwt_headers("ana")).raise_for_status()
    wait_for_first_call(mesh, execution_id, "in_doubt")
    resolution = {"outcome": "applied", "output": {"tag": tag, "serial": 1}}
    receipt = api.post(f"/calls/{call_id}/resolve", json=resolution, headers=jwt_headers("olga")).json()
    assert (receipt["decision"]["by"], receipt["settled_by"]) == ("oidc:ana", "oidc:olga")
    assert fetch_event_principals(mesh, execution_id) == [
        ("question.answered", "oidc:ana"),
        ("call.resolved", "oidc:olga"),
    ]


def test_events_record_who_rejected_retried_and_cancelled(mesh, api, jwt_headers, tag):
    execution_id = mesh.start_flow("one-call", tag=tag, name="pay-approved")
    mesh.get_client_for("bo").reject(mesh.wait_for_questions(execution_id)[0].id)
    mesh.wait_for_status(execution_id, "failed")
    api.post(f"/executions/{execution_id}/retry", headers=jwt_headers("olga")).raise_for_status()
    mesh.get_client_for("olga").cancel(execution_id)
    expected = [("question.answered", "bo"), ("execution.retried", "oidc:olga"), ("execution.cancelled", "olga")]
    assert fetch_event_principals(mesh, execution_id) == expected


def test_a_question_is_hidden_from_other_roles_and_events_record_who_answered(mesh, api, jwt_headers):
    execution_id = mesh.start_flow("one-question")
    path = f"/questions/{mesh.wait_for_questions(execution_id)[0].id}/answer"
    assert (
        api.get("/questions", params={"execution_id": execution_id}, headers=jwt_headers("ana")).json()["items"] == []
    )
    for principal, status in (("ana", 404), ("vic", 403), ("sam", 404)):
        assert_problem_response(api.post(path, json={"answer": 3}, headers=jwt_headers(principal)), status)
    assert api.post(path, json={"answer": 3}, headers=jwt_headers("olga")).json()["decision"]["by"] == "oidc:olga"
    assert fetch_event_principals(mesh, execution_id) == [("question.answered", "oidc:olga")]


def test_an_issuer_that_fails_gives_503_and_no_token_reaches_the_log(mesh, api, issuer, jwt_headers, monkeypatch):
    api.get("/flows", headers=jwt_headers("vic")).raise_for_status()
    monkeypatch.setattr(issuer, "pages", {})
    response = api.get("/flows", headers=(headers := jwt_headers("vic", kid="second")))
    assert "issuer" in assert_problem_response(response, 503) and response.headers["Retry-After"]
    assert [
        api.get("/flows", headers=valid_headers).status_code
        for valid_headers in (jwt_headers("vic"), build_auth_headers("vic"))
    ] == [
        200,
        200,
    ]
    assert "returned status 404" in mesh.read_service_logs()
    assert headers["Authorization"].rpartition(".")[2] not in mesh.read_service_logs()


def test_a_starter_gets_404_for_another_starters_execution_and_conversation(api, jwt_headers, tag):
    owner, other_starter = jwt_headers("sam"), build_auth_headers("sam")
    turn = {"input": {}, "conversation_id": tag}
    execution_id = api.post("/flows/one-question/executions", json=turn, headers=owner).json()["execution_id"]

    for path in (f"/executions/{execution_id}", f"/executions/{execution_id}/calls", f"/conversations/{tag}"):
        assert api.get(path, headers=owner).status_code == 200
        assert api.get(path, headers=other_starter).status_code == 404
    assert api.post("/flows/one-question/executions", json=turn, headers=other_starter).status_code == 404
    visible_executions = api.get("/executions", headers=other_starter).json()["items"]
    assert execution_id not in [item["execution_id"] for item in visible_executions]
