"""Requirements of the A2A, MCP, OAuth, Idempotency-Key and Standard Webhooks specifications."""

import json
import uuid
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import ListTasksRequest, TaskState
from a2a.utils.errors import InvalidParamsError
from mcp.client.auth.utils import extract_resource_metadata_from_www_auth
from mcp.shared.auth import ProtectedResourceMetadata

from recibo_contracts.ids import hash_parts
from tests.support.waiting import wait_until
from tests.support.webhook_receiver import WEBHOOK_SECRET, WebhookReceiver

ISSUER = "http://127.0.0.1:1/issuer"
CORS_ORIGIN = "http://127.0.0.1:2"
MCP_REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture(scope="module")
def receiver():
    with WebhookReceiver() as receiver, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("HOOK_SECRET", WEBHOOK_SECRET)
        yield receiver


@pytest.fixture(scope="module")
def mesh(new_cluster, receiver):
    env = {"RECIBO_OIDC_ISSUER": ISSUER, "RECIBO_OIDC_AUDIENCE": "recibo", "RECIBO_CORS_ORIGINS": CORS_ORIGIN}
    with new_cluster(Path(__file__).with_name("flows.py"), workers=(), env=env) as cluster:
        cluster.workspace["expose"] = ["job"]
        cluster.workspace["sinks"] = {
            "hook": {"webhook": receiver.url, "secret_env": "HOOK_SECRET", "events": ["execution.cancelled"]},
            "log": {"log": True, "events": ["execution.cancelled"]},
        }
        cluster.save_workspace()
        cluster.start()
        yield cluster


@pytest.fixture(scope="module")
def api(mesh):
    headers = {"Authorization": "Bearer token-root", "Accept": "application/json, text/event-stream"}
    with httpx.Client(base_url=mesh.get_replica("api").url, headers=headers, trust_env=False, timeout=60) as client:
        yield client


async def test_a2a_lists_the_callers_tasks_by_state_context_and_time(mesh, tag):
    sam = mesh.get_client_for("sam")
    ids = {value: sam.start("job", {"value": value}).execution_id for value in ("ask", "child", "sleep")}
    wait_until(lambda: len(sam.questions().items) == 2)
    mesh.wait_for_status(ids["sleep"], "waiting")
    before_last_start = datetime.now(UTC)
    ids["done"] = sam.start("job", {}, conversation_id=tag, wait=60).execution_id
    mesh.client.run("job", {})

    async with httpx.AsyncClient(headers={"Authorization": "Bearer token-sam"}, trust_env=False) as http:
        agent = await create_client(f"{mesh.get_replica('api').url}/v1/a2a/job", ClientConfig(httpx_client=http))

        async def list_ids(**fields):
            response = await agent.list_tasks(ListTasksRequest(**fields))
            assert (response.total_size, response.next_page_token) == (len(response.tasks), "")
            return [task.id for task in response.tasks]

        assert await list_ids(status=TaskState.TASK_STATE_INPUT_REQUIRED) == [ids["child"], ids["ask"]]
        assert await list_ids(status=TaskState.TASK_STATE_WORKING) == [ids["sleep"]]
        assert await list_ids(status=TaskState.TASK_STATE_REJECTED) == []
        assert await list_ids(context_id=tag) == [ids["done"]]
        assert await list_ids(status_timestamp_after=before_last_start) == [ids["done"]]

        first = await agent.list_tasks(ListTasksRequest(page_size=3))
        second = await agent.list_tasks(ListTasksRequest(page_size=3, page_token=first.next_page_token))
        assert [task.id for task in (*first.tasks, *second.tasks)] == list(reversed(ids.values()))
        assert (first.total_size, second.total_size, second.next_page_token) == (4, 4, "")
        assert not first.tasks[0].artifacts
        assert (await agent.list_tasks(ListTasksRequest(include_artifacts=True))).tasks[0].artifacts
        for invalid_fields in ({"page_size": 101}, {"page_token": "x"}, {"context_id": "a\0"}):
            with pytest.raises(InvalidParamsError):
                await agent.list_tasks(ListTasksRequest(**invalid_fields))


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage", "message/send", "message/stream"])
def test_a_large_data_part_is_unchanged_in_an_a2a_request_and_its_response(api, method):
    data = {"value": [{"id": index, "price": index + 0.5, "note": 'é "\\\u2028', "tag": None} for index in range(200)]}
    is_version_1 = "/" not in method
    fields = {"role": "ROLE_USER", "parts": [{"data": data}]}
    if not is_version_1:
        fields = {"role": "user", "parts": [{"kind": "data", "data": data}]}
    params = {"message": {"messageId": uuid.uuid4().hex} | fields}
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    response = api.post("/v1/a2a/job", json=request, headers={"A2A-Version": "1.0"} if is_version_1 else {})

    objects = []
    for line in response.iter_lines():
        if line.startswith(("{", "data:")):
            json.loads(line.removeprefix("data:"), object_hook=lambda value: objects.append(value) or value)
    [artifact] = [value for value in objects if value.get("artifactId") == "output"]
    assert [part["data"] for part in artifact["parts"]] == [data]


def test_an_a2a_url_may_end_with_a_slash(api):
    request = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {"contextId": "unused"}}
    assert api.post("/v1/a2a/job/", json=request, headers={"A2A-Version": "1.0"}).json()["result"]["totalSize"] == 0


def test_an_unchanged_agent_card_is_not_sent_again(api):
    path = "/v1/a2a/job/.well-known/agent-card.json"
    etag = api.get(path).headers["ETag"]
    assert [api.get(path, headers={"If-None-Match": tag}).status_code for tag in (etag, '"other"')] == [304, 200]


def test_mcp_rejects_a_foreign_origin(api):
    origins = (str(api.base_url).rstrip("/"), CORS_ORIGIN, "http://127.0.0.1:1", "null")
    responses = [api.post("/v1/mcp", json=MCP_REQUEST, headers={"Origin": origin}) for origin in origins]
    assert [response.status_code for response in responses] == [200, 200, 403, 403]


def test_an_mcp_client_with_no_token_finds_the_issuer(api):
    no_token = {"Authorization": ""}
    rejection = api.post("/v1/mcp", json=MCP_REQUEST, headers=no_token)
    assert rejection.status_code == 401
    response = api.get(extract_resource_metadata_from_www_auth(rejection), headers=no_token)
    metadata = ProtectedResourceMetadata.model_validate_json(response.content)
    assert (str(metadata.resource), list(map(str, metadata.authorization_servers))) == (str(rejection.url), [ISSUER])


def start_with_key(api, key):
    response = api.post("/v1/flows/job/executions", json={"input": {}}, headers={"Idempotency-Key": key})
    return response.raise_for_status().json()["execution_id"]


def test_a_quoted_idempotency_key_equals_the_bare_key(api, tag):
    assert start_with_key(api, f'"{tag}"') == start_with_key(api, tag)
    assert start_with_key(api, f'{tag}"\\') == start_with_key(api, f'"{tag}\\"\\\\"') != start_with_key(api, tag)


def test_a_key_that_release_0_1_0_stored_with_its_quotes_starts_nothing_new(mesh, api, tag):
    execution_id = start_with_key(api, "replaced")
    stored_key = hash_parts("root", "job", f'"{tag}"')
    mesh.execute_sql("update recibo.executions set request_key = %s where id = %s", stored_key, execution_id)
    assert start_with_key(api, f'"{tag}"') == execution_id


def test_a_signal_whose_key_release_0_1_0_stored_with_its_quotes_is_not_delivered_again(mesh, api, tag):
    execution_id = mesh.client.start("job", {"value": "sleep"}, labels={"order": tag}).execution_id
    url, headers = f"/v1/executions/{execution_id}/signals/paid", {"Idempotency-Key": f'"{tag}"'}
    api.post(url, json={"payload": 1}, headers=headers).raise_for_status()
    stored_key = hash_parts("root", f'"{tag}"')
    mesh.execute_sql("update recibo.signals set request_key = %s where execution_id = %s", stored_key, execution_id)

    def repeat_signal():
        api.post(url, json={"payload": 1}, headers=headers).raise_for_status()
        response = api.post("/v1/signals/paid", json={"payload": 1, "labels": {"order": tag}}, headers=headers)
        assert [item.get("refused") for item in response.raise_for_status().json()["items"]] == [None]

    repeat_signal()
    mesh.client.cancel(execution_id)
    mesh.wait_for_status(execution_id, "cancelled")
    repeat_signal()
    assert mesh.execute_sql("select count(*) from recibo.signals where execution_id = %s", execution_id) == [(1,)]


def test_a_webhook_that_answers_410_gets_no_more_events_and_they_are_kept(mesh, receiver, tag):
    receiver.failure_status, receiver.remaining_failures[tag] = 410, 1

    def cancel_new_execution():
        mesh.client.cancel(mesh.client.start("job", {"value": "sleep"}, labels={"hook": tag}).execution_id)

    def get_sink(name):
        return next(sink for sink in mesh.client.sinks().items if sink.name == name)

    cancel_new_execution()
    assert "disabled" in wait_until(lambda: get_sink("hook").error)
    for expected_count in (2, 3, 4):
        cancel_new_execution()
        wait_until(lambda count=expected_count: (get_sink("hook").waiting, get_sink("log").waiting) == (count, 0))
    assert len(receiver.events_by_tag[tag]) == 1
