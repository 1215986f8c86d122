"""The official A2A and MCP clients against two API replicas. The tests are in one file to share one mesh."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import mcp
import pytest
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.helpers import get_data_parts, get_text_parts, new_data_part
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils import errors
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from recibo_api.a2a.agent_cards import PROTOCOL_VERSIONS
from recibo_api.auth.middleware import MAX_BODY_BYTES
from tests.support.cluster import build_worker_entry
from tests.support.docs import extract_first_python_block
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.waiting import wait_until

PUBLIC_URL = "https://mesh.example.com/agents"
WORKERS = {
    "work": build_worker_entry("work"),
    "shout": ("specialists", {"handler": "flows:handle_shout"}),
    "wire": ("effects", {"handler": "flows:handle_wire"}),
}


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with new_cluster(Path(__file__).with_name("flows.py"), workers=WORKERS) as cluster:
        orders_entry = {"name": "orders", "description": "Takes an order."}
        cluster.workspace["expose"] = [orders_entry, "job", "interview", "both", "payment", "chat", "work", "shout"]
        cluster.workspace["specialists"]["idle"] = {"handler": "never:started"}
        cluster.workspace["expose"] += ["idle", "family"]
        cluster.save_workspace()
        cluster.add_replica("api", {"RECIBO_MCP_WAIT": "150"})
        cluster.add_replica("api", {"RECIBO_MCP_WAIT": "0.2", "RECIBO_PUBLIC_URL": f"{PUBLIC_URL}/"})
        for name in ("orchestrator", "ledger", *WORKERS):
            cluster.add_replica(name)
        cluster.start_stopped_replicas()
        yield cluster
        assert "request failed" not in cluster.read_service_logs()


def build_url(mesh, path, replica=0):
    return f"{mesh.services['api'][replica].url}/v1/{path}"


def build_auth_headers(principal):
    return {"Authorization": f"Bearer token-{principal}"}


def send_http_request(mesh, method, path, replica=0, principal="root", headers=None, **options):
    headers = (build_auth_headers(principal) if principal else {}) | (headers or {})
    return httpx.request(
        method, build_url(mesh, path, replica), headers=headers, trust_env=False, timeout=90, **options
    )


# A2A


@pytest.fixture(params=PROTOCOL_VERSIONS)
async def create_client(request, mesh):
    """Yield a factory of A2A clients that use one of the protocol versions in the agent card."""

    async def build_client(name, principal="root", replica=0, streaming=False, polling=False):
        async def assert_protocol_version(http_request):
            assert http_request.method == "GET" or ("/" in json.loads(http_request.content)["method"]) == (
                request.param == "0.3"
            )

        http = httpx.AsyncClient(
            headers=build_auth_headers(principal),
            timeout=90,
            trust_env=False,
            event_hooks={"request": [assert_protocol_version]},
        )
        await stack.enter_async_context(http)
        card = await A2ACardResolver(http, build_url(mesh, f"a2a/{name}", replica)).get_agent_card()
        (interface,) = [
            candidate for candidate in card.supported_interfaces if candidate.protocol_version == request.param
        ]
        # Map the public URL to the replica's address, as a reverse proxy would.
        interface.url = interface.url.replace(PUBLIC_URL, mesh.services["api"][1].url)
        del card.supported_interfaces[:]
        card.supported_interfaces.append(interface)
        return ClientFactory(ClientConfig(httpx_client=http, streaming=streaming, polling=polling)).create(card)

    async with contextlib.AsyncExitStack() as stack:
        yield build_client


def build_message_request(*contents, task=None, **fields):
    parts = [
        Part(text=content)
        if isinstance(content, str)
        else content
        if isinstance(content, Part)
        else new_data_part(content)
        for content in contents
    ]
    fields = {"message_id": uuid.uuid4().hex, "task_id": task and task.id} | fields
    return SendMessageRequest(message=Message(role=Role.ROLE_USER, parts=parts, **fields))


async def send_message(client, request):
    (response,) = [response async for response in client.send_message(request)]
    return response.task


def get_task_state(task):
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def get_task_output(task):
    assert get_task_state(task) == "completed", task.status
    return get_data_parts(task.artifacts[0].parts)[0]


def get_open_questions(task):
    assert get_task_state(task) == "input_required", task.status
    return get_data_parts(task.status.message.parts)[0]["questions"]


def build_vote(question, **fields):
    return {"question_id": question["id"], "revision": question["revision"], "approved": True} | fields


async def test_turns_on_alternating_replicas_form_one_task_with_its_full_history(mesh, create_client, tag):
    first_client, second_client = (
        await create_client("interview", "sam"),
        await create_client("interview", "sam", replica=1),
    )
    sent = [first := build_message_request(tag, context_id=tag)]
    task, duplicate = await asyncio.gather(send_message(first_client, first), send_message(second_client, first))
    assert (duplicate.id, duplicate.context_id) == (task.id, tag)
    for client, other_client, answer_text in (
        (second_client, first_client, "Ana"),
        (first_client, second_client, "Lima"),
        (second_client, first_client, "41"),
    ):
        assert get_task_state(task) == "input_required"
        sent.append(build_message_request(answer_text, task=task))
        task, duplicate = await asyncio.gather(send_message(client, sent[-1]), send_message(other_client, sent[-1]))
        # A repeated answer must not be applied to the next question.
        assert task == duplicate == await send_message(other_client, sent[-1]) == await send_message(client, first)

    assert get_task_output(task)["value"] == ["Ana", "Lima", 41]
    history_contents = [(get_text_parts(entry.parts) or get_data_parts(entry.parts))[0] for entry in task.history]
    assert history_contents == [tag, "Your name?", "Ana", "Your city?", "Lima", "Your age?", 41]
    assert [entry.role for entry in task.history] == [Role.ROLE_USER, Role.ROLE_AGENT] * 3 + [Role.ROLE_USER]
    assert [entry.message_id for entry in task.history[::2]] == [entry.message.message_id for entry in sent]
    assert await first_client.get_task(GetTaskRequest(id=task.id)) == task
    assert (await second_client.get_task(GetTaskRequest(id=task.id, history_length=2))).history == task.history[-2:]
    assert mesh.execute_sql("select id from recibo.executions where conversation_id = %s", tag) == [(task.id,)]
    assert len(mesh.target.list_handler_requests(tag)) == 1
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await send_message(first_client, build_message_request("More", task=task))
    with pytest.raises(errors.InvalidParamsError, match="messageId was used with another body"):
        await send_message(
            first_client, build_message_request("Other", context_id=tag, message_id=first.message.message_id)
        )


async def test_a_descendants_question_is_exposed_as_a_question_of_the_task(mesh, create_client, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    client, streaming = (
        await create_client("family", "sam"),
        await create_client("family", "sam", replica=1, streaming=True),
    )
    task = await send_message(client, build_message_request({"tag": tag}))
    events = streaming.send_message(build_message_request("Ana", task=task))
    assert get_task_state((await anext(events)).task) == "working"
    gate.open()
    assert get_open_questions([event async for event in events][-1].status_update)[0]["payload"] == "Your city?"
    with pytest.raises(errors.InvalidRequestError, match="needs the role starter"):
        await send_message(await create_client("family", "vic"), build_message_request("Lima", task=task))
    for _ in range(2):  # The repeat must not be applied to the parent's next question.
        answer = build_message_request("Lima", task=task, message_id=tag)
        assert get_open_questions(await send_message(client, answer))[0]["payload"] == "Your age?"
    task = await send_message(client, build_message_request("41", task=task))
    assert get_task_output(task)["value"] == ["Ana", "Lima", 41]
    history_contents = [(get_text_parts(entry.parts) or get_data_parts(entry.parts))[0] for entry in task.history[1:]]
    assert history_contents == ["Your name?", "Ana", "Your city?", "Lima", "Your age?", 41]


async def test_a_context_is_a_conversation(create_client, tag):
    first = await send_message(await create_client("chat"), build_message_request(f"{tag}1"))
    second = await send_message(
        await create_client("chat", replica=1), build_message_request(f"{tag}2", context_id=first.context_id)
    )
    assert first.id != second.id
    assert get_text_parts(second.artifacts[0].parts) == [f"I heard {tag}1 and {tag}2"]
    assert get_text_parts(second.history[0].parts) == [f"{tag}2"]


async def test_approval_requires_a_vote_with_the_role_on_the_current_revision(mesh, create_client, tag):
    sam, ana, bo = [
        await create_client("payment", name, replica) for name, replica in (("sam", 0), ("ana", 1), ("bo", 0))
    ]
    task = await send_message(sam, build_message_request({"tag": tag, "value": 100}))
    (question,) = get_open_questions(task)
    assert question["payload"] == {"tag": tag, "value": 100}
    for client in (sam, await create_client("payment", "olga")):
        with pytest.raises(errors.InvalidRequestError, match="needs the role officer"):
            await send_message(client, build_message_request(build_vote(question), task=task))
    incomplete_votes = [{"approved": True, "revision": 0}, {"approved": True, "question_id": question["id"]}]
    for content in ("yes", json.dumps(build_vote(question)), *incomplete_votes):
        with pytest.raises(errors.InvalidParamsError, match="never plain text"):
            await send_message(ana, build_message_request(content, task=task))

    edit = build_message_request(build_vote(question, edits={"value": 60}), "Too much", task=task)
    await send_message(ana, edit)
    (edited,) = get_open_questions(await send_message(ana, edit))
    assert (edited["revision"], [entry["comment"] for entry in edited["votes"]]) == (1, ["Too much"])
    with pytest.raises(errors.InvalidParamsError, match="at revision 1, not 0"):
        await send_message(bo, build_message_request(build_vote(question), task=task))
    with pytest.raises(errors.InvalidParamsError, match="needs another person"):
        await send_message(ana, build_message_request(build_vote(edited), task=task))
    assert get_open_questions(await bo.get_task(GetTaskRequest(id=task.id))) == [edited]
    assert not mesh.target.list_handler_requests(tag)

    await send_message(bo, last := build_message_request(build_vote(edited), task=task))
    assert mesh.wait_for_output(task.id)["value"] == 60
    assert len(mesh.target.applied[tag]) == 1
    history = (await sam.get_task(GetTaskRequest(id=task.id))).history
    assert [entry.metadata["by"] for entry in history if entry.role == Role.ROLE_USER] == ["sam", "ana", "bo"]
    redacted_task = await send_message(bo, last)
    assert (get_task_state(redacted_task), redacted_task.artifacts, redacted_task.history) == ("completed", [], [])
    assert await bo.get_task(GetTaskRequest(id=task.id)) == redacted_task


async def test_an_approver_is_shown_a_large_number_exactly_and_may_reject(mesh, create_client, tag):
    execution_id = mesh.start_flow("payment", tag=tag, value=2**53 + 1)
    mesh.wait_for_questions(execution_id)
    task = await (ana := await create_client("payment", "ana")).get_task(GetTaskRequest(id=execution_id))
    (question,) = json.loads(task.status.message.parts[1].text)["questions"]
    assert question["payload"]["value"] == 2**53 + 1
    await send_message(ana, build_message_request(build_vote(question, approved=False), task=task))
    mesh.wait_for_status(execution_id, "failed")
    task = await (await create_client("payment", "vic")).get_task(GetTaskRequest(id=execution_id))
    assert (get_task_state(task), get_data_parts(task.status.message.parts)[0]["error"]["category"]) == (
        "failed",
        "rejected",
    )


async def test_an_answer_must_name_its_question_if_several_are_open(mesh, create_client):
    client = await create_client("both")
    task = await send_message(client, build_message_request({"customer": "", "city": ""}))
    questions = {question.payload: question.id for question in mesh.wait_for_questions(task.id, 2)}
    with pytest.raises(errors.InvalidParamsError, match="Several questions are open"):
        await send_message(client, build_message_request("Lima", task=task))
    await send_message(
        client, build_message_request("Lima", task=task, metadata={"question_id": questions["Which city?"]})
    )
    assert get_task_output(await send_message(client, build_message_request("Ana", task=task))) == {
        "customer": "Ana",
        "city": "Lima",
    }


async def test_a_stream_ends_at_a_question_and_a_subscription_ends_at_completion(mesh, create_client, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    client = await create_client("interview", streaming=True)
    events = client.send_message(build_message_request(tag))
    task = (await anext(events)).task
    assert get_task_state(task) in ("submitted", "working")
    subscription = (await create_client("interview", "vic", replica=1, streaming=True)).subscribe(
        SubscribeToTaskRequest(id=task.id)
    )
    assert (await anext(subscription)).task.id == task.id
    gate.open()
    assert get_open_questions([event async for event in events][-1].status_update)[0]["payload"] == "Your name?"
    for answer_text in ("Ana", "Lima", "41"):
        [event async for event in client.send_message(build_message_request(answer_text, task=task))]
    *_, result, end = [event async for event in subscription]
    assert get_data_parts(result.artifact_update.artifact.parts)[0]["value"] == ["Ana", "Lima", 41]
    assert get_task_state(end.status_update) == "completed"
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await anext(client.subscribe(SubscribeToTaskRequest(id=task.id)))


async def test_tokens_build_a_draft_that_a_takeover_clears_and_the_output_replaces(mesh, create_client, tag):
    mesh.target.enqueue_responses(tag, request_gate := Gate())
    mesh.target.enqueue_responses(f"{tag}/replied", reply_gate := Gate(), replayed_reply_gate := Gate())
    events, draft = (await create_client("chat", streaming=True)).send_message(build_message_request(tag)), []

    async def read_until_draft_equals(text):
        while "".join(draft) != text:
            if (event := await anext(events)).HasField("artifact_update"):
                update = event.artifact_update
                assert (update.artifact.artifact_id, update.last_chunk) == ("output", False)
                draft[:] = (draft if update.append else []) + get_text_parts(update.artifact.parts)

    await anext(events)
    request_gate.open()
    await read_until_draft_equals(f"I heard {tag}")
    assert len(draft) > 1
    reply_gate.wait_until_reached()
    mesh.kill_and_restart("orchestrator")
    await read_until_draft_equals("")
    await read_until_draft_equals(f"I heard {tag}")
    for gate in (reply_gate, replayed_reply_gate):
        gate.open()
    *_, result, end = [event async for event in events]
    assert (result.artifact_update.append, result.artifact_update.last_chunk) == (False, True)
    assert get_text_parts(result.artifact_update.artifact.parts) == [f"I heard {tag}"]
    assert get_task_state(end.status_update) == "completed"


async def test_a_specialists_progress_streams(mesh, create_client, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    streamed_texts = []
    async for event in (await create_client("shout", streaming=True)).send_message(build_message_request(tag)):
        streamed_texts += get_text_parts(
            [*event.status_update.status.message.parts, *event.artifact_update.artifact.parts]
        )
        if streamed_texts:
            gate.open()
    assert streamed_texts == ["Breathing in", tag.upper()]


@pytest.mark.parametrize("name", ["job", "work"])
async def test_an_operator_cancels_a_task(mesh, create_client, tag, name):
    mesh.target.enqueue_responses(tag, gate := Gate())
    sam, olga = await create_client(name, "sam", polling=True), await create_client(name, "olga", replica=1)
    task = await send_message(sam, build_message_request(tag))
    gate.wait_until_reached()
    with pytest.raises(errors.InvalidParamsError, match="No question is open"):
        await send_message(sam, build_message_request("Hurry", task=task))
    with pytest.raises(errors.InvalidRequestError, match="needs the role operator"):
        await sam.cancel_task(CancelTaskRequest(id=task.id))
    assert get_task_state(await olga.cancel_task(CancelTaskRequest(id=task.id))) == "canceled"
    assert mesh.client.execution(task.id).status == "cancelled"
    gate.open()


async def test_a_specialist_is_exposed_as_an_agent(mesh, create_client, tag):
    client = await create_client("work")
    completed_task = await send_message(client, first := build_message_request(tag, {"value": [3, 0.5]}))
    assert get_task_output(completed_task)["value"] == [3, 0.5]
    assert await send_message(await create_client("work", replica=1), first) == completed_task
    assert [repr(request.value) for request in mesh.target.list_handler_requests(tag)] == ["[3, 0.5]"]
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(CancelTaskRequest(id=completed_task.id))
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up", message="No such merchant"))
    failed = await send_message(client, build_message_request(tag))
    assert get_task_state(failed) == "failed"
    assert "No such merchant" in failed.status.message.parts[0].text
    assert get_text_parts(
        (await send_message(await create_client("shout"), build_message_request("hola"))).artifacts[0].parts
    ) == ["HOLA"]


async def test_an_invalid_message_is_rejected_with_the_reason_and_starts_nothing(mesh, create_client, tag):
    client, valid_order = await create_client("orders"), {"customer": "Ana", "city": "Lima"}
    for contents, expected_message in (
        (["Two lamps"], "Send a data part with an object with the fields customer, city, lines"),
        ([{"customer": "Ana"}], "city"),
        ([valid_order, valid_order], "2 data parts"),
        ([valid_order, "Quickly"], "no field for text"),
        ([valid_order | {"lines": [{"item": "lamp", "quantity": 2**53 + 1}]}], "which A2A rounds"),
        ([Part(raw=b"%PDF", media_type="application/pdf")], "Only text and data"),
        ([], "Validation failed"),
    ):
        with pytest.raises(errors.A2AError, match=expected_message):
            await send_message(client, build_message_request(*contents, context_id=tag))
    for fields in ({"context_id": "a\0b"}, {"message_id": "m" * 256}):
        with pytest.raises(errors.InvalidParamsError):
            await send_message(client, build_message_request(valid_order, **fields))
    with pytest.raises(errors.InvalidRequestError, match="needs the role starter") as raised:
        await send_message(await create_client("orders", "vic"), build_message_request(valid_order, context_id=tag))
    assert raised.value.__cause__.response.status_code == 403
    assert not mesh.execute_sql("select from recibo.executions where conversation_id = %s", tag)
    assert get_task_output(await send_message(client, build_message_request(json.dumps(valid_order))))["city"] == "Lima"


async def test_an_agent_reaches_only_its_own_executions(mesh, create_client):
    client = await create_client("job")
    for task_id in (mesh.start_flow("hidden"), mesh.start_flow("orders", customer="", city=""), "0" * 28, "no\0such"):
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(GetTaskRequest(id=task_id))
        with pytest.raises(errors.TaskNotFoundError):
            await client.cancel_task(CancelTaskRequest(id=task_id))
        with pytest.raises(errors.TaskNotFoundError):
            await send_message(client, build_message_request("Yes", task_id=task_id))


async def test_the_client_example_in_the_docs_runs(mesh):
    exec(extract_first_python_block("docs/guides/a2a-and-mcp.md"), namespace := {})
    task = await namespace["say"](build_url(mesh, "a2a/chat"), "token-sam", "hello")
    assert task.artifacts[0].parts[0].text == "I heard hello"


def test_an_agent_card_uses_the_configured_url_and_ignores_host_headers(mesh):
    path, forged = "a2a/orders/.well-known/agent-card.json", {"X-Forwarded-Host": "other.example"}

    def get_card_urls(card):
        return {card["url"], *(interface["url"] for interface in card["supportedInterfaces"])}

    card = send_http_request(mesh, "GET", path, headers=forged).json()
    assert get_card_urls(card) == {build_url(mesh, "a2a/orders")}
    assert (card["description"], card["defaultInputModes"]) == ("Takes an order.", ["application/json"])
    assert card["capabilities"]["extensions"][0]["params"]["input"]["required"] == ["customer", "city"]
    # The card hides the input schema from an approver, who cannot read /v1/flows either.
    assert "customer" not in send_http_request(mesh, "GET", path, principal="bo").text
    forged["Host"] = "other.example"
    assert get_card_urls(send_http_request(mesh, "GET", path, 1, headers=forged).json()) == {
        f"{PUBLIC_URL}/v1/a2a/orders"
    }
    assert "RECIBO_PUBLIC_URL" in send_http_request(mesh, "GET", path, headers=forged).json()["detail"]
    for name in ("hidden", "wire"):
        assert send_http_request(mesh, "GET", path.replace("orders", name)).status_code == 404
        assert send_http_request(mesh, "POST", f"a2a/{name}", json={}).status_code == 404
    assert send_http_request(mesh, "GET", path, principal=None).status_code == 401


@pytest.mark.parametrize("path", ["a2a/job", "mcp"])
def test_protocol_endpoints_enforce_authentication_and_body_limits(mesh, path):
    assert [
        send_http_request(mesh, "POST", path, principal=principal, json={}).status_code
        for principal in (None, "nobody")
    ] == [401, 401]
    megabytes = (b" " * 2**20 for _ in range(MAX_BODY_BYTES // 2**20 + 1))
    for content, expected_message in ((megabytes, "the limit is"), (b"[" * 100 + b"]" * 100, "nested deeper")):
        response = send_http_request(mesh, "POST", path, content=content)
        assert response.status_code == 413
        assert expected_message in response.json()["detail"]
    parse_error_response = send_http_request(
        mesh, "POST", path, content=b"{", headers={"Accept": "application/json, text/event-stream"}
    )
    assert parse_error_response.json()["error"]["code"] == -32700


def test_an_execution_joins_the_callers_trace(mesh, tag):
    trace_id = uuid.uuid4().hex
    a2a_message = {"messageId": tag, "role": "ROLE_USER", "parts": [{"text": tag}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": a2a_message}}
    headers = {"A2A-Version": "1.0", "traceparent": f"00-{trace_id}-{'1' * 16}-01"}
    task = send_http_request(mesh, "POST", "a2a/job", headers=headers, json=body).json()["result"]["task"]
    assert mesh.client.execution(task["id"]).trace_id == trace_id


async def test_a_capability_that_no_worker_has_registered_gives_a_retryable_error(mesh, create_client):
    with pytest.raises(errors.InternalError, match="No worker has served") as raised:
        await send_message(await create_client("idle"), build_message_request("Anyone?"))
    response = raised.value.__cause__.response
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert "recibo serve worker idle" in await call_mcp_tool(mesh, "idle", {})


@pytest.mark.parametrize("create_client", PROTOCOL_VERSIONS[:1], indirect=True)
async def test_a_stopping_replica_ends_its_streams_and_another_serves_the_task(mesh, create_client, tag):
    task = await send_message(await create_client("payment"), build_message_request({"tag": tag}))
    draining_replica = await asyncio.to_thread(mesh.start, "api")
    subscription = (await create_client("payment", replica=2, streaming=True)).subscribe(
        SubscribeToTaskRequest(id=task.id)
    )
    assert (await anext(subscription)).task == task
    mesh.signal_replica(draining_replica, signal.SIGTERM)
    with pytest.raises(errors.A2AError, match="is stopping"):
        await anext(subscription)
    wait_until(lambda: '"stopped"' in draining_replica.log.path.read_text())
    assert await (await create_client("payment", replica=1)).get_task(GetTaskRequest(id=task.id)) == task


def test_with_nothing_exposed_neither_sdk_is_imported():
    code = "import sys, recibo_api.main; print([name for name in ('a2a', 'mcp') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


# MCP


@contextlib.asynccontextmanager
async def open_mcp_session(mesh, principal="root", replica=0):
    async with create_mcp_http_client(build_auth_headers(principal)) as http:
        transport = streamable_http_client(build_url(mesh, "mcp", replica), http_client=http)
        if hasattr(mcp, "Client") and replica == 0:  # Version 2 of the SDK added a protocol with no handshake.
            async with mcp.Client(transport) as client:
                yield client
        else:
            async with transport as streams, mcp.ClientSession(*streams[:2]) as client:
                await client.initialize()
                yield client


async def call_mcp_tool(mesh, tool, arguments, principal="root", replica=0, meta=None):
    """Call `tool`. Return its structured result, which the client has validated, or the text of its error."""
    async with open_mcp_session(mesh, principal, replica) as client:
        result = (await client.call_tool(tool, arguments, meta=meta)).model_dump(mode="json", by_alias=True)
    text, structured = result["content"][0]["text"], result.get("structuredContent")
    if structured is None:
        assert result["isError"]
        return text
    assert json.loads(text) == structured
    assert result["isError"] == (structured["status"] in ("failed", "cancelled") and tool != "recibo_cancel")
    return structured


async def test_exposed_flows_and_specialists_are_listed_as_tools_with_schemas(mesh):
    async with open_mcp_session(mesh) as client:
        tools = {tool["name"]: tool for tool in (await client.list_tools()).model_dump(by_alias=True)["tools"]}
    builtin_tools = {"recibo_result", "recibo_answer", "recibo_cancel"}
    flows = {"orders", "job", "interview", "both", "payment", "chat", "family"}
    assert tools.keys() == flows | {"work", "shout", "idle"} | builtin_tools
    assert tools["orders"]["description"] == "Takes an order."
    assert tools["orders"]["inputSchema"]["required"] == ["customer", "city"]
    assert tools["shout"]["inputSchema"]["properties"]["input"] == {"type": "string"}
    assert "serial" in tools["work"]["outputSchema"]["properties"]["output"]["properties"]


async def test_tools_return_structured_results_and_descriptive_errors(mesh, tag):
    order = {"customer": "Ana", "city": "Lima", "lines": [{"item": "lamp", "quantity": 2**53 + 1}]}
    assert (await call_mcp_tool(mesh, "orders", order, "sam"))["output"] == order
    assert (await call_mcp_tool(mesh, "shout", {"input": "hola"}))["output"] == "HOLA"
    assert "city" in await call_mcp_tool(mesh, "orders", {"customer": "Ana"})
    assert "needs the role starter" in await call_mcp_tool(mesh, "orders", order, "vic")
    for name in ("hidden", "wire"):
        async with open_mcp_session(mesh) as client:
            with pytest.raises(mcp.MCPError, match="is exposed") as raised:
                await client.call_tool(name, {"tag": tag})
        assert raised.value.code == mcp.types.INVALID_PARAMS
    assert "There is no execution" in await call_mcp_tool(
        mesh, "recibo_result", {"execution_id": mesh.start_flow("hidden")}
    )
    mesh.target.enqueue_responses(tag, build_scripted_response("give_up", message="No such merchant"))
    assert "No such merchant" in (await call_mcp_tool(mesh, "work", {"tag": tag}))["error"]["message"]


async def test_a_tool_accepts_input_above_the_sdks_default_limit_of_4_mb(mesh):
    text = "a" * 5_000_000
    assert (await call_mcp_tool(mesh, "shout", {"input": text}))["output"] == text.upper()


@pytest.mark.parametrize("name", ["job", "work"])
async def test_the_result_of_a_call_that_exceeds_the_wait_is_available_on_another_replica(mesh, tag, name):
    mesh.target.enqueue_responses(tag, gate := Gate())
    pending_result = await call_mcp_tool(mesh, name, {"tag": tag, "value": 7, "recibo_key": tag}, replica=1)
    assert pending_result["status"] == "working"
    assert "recibo_result" in pending_result["next_step"]
    assert "which ana lacks" in await call_mcp_tool(
        mesh, "recibo_result", {"execution_id": pending_result["execution_id"]}, "ana"
    )
    gate.open()
    final_result = await call_mcp_tool(mesh, "recibo_result", {"execution_id": pending_result["execution_id"]}, "vic")
    assert final_result["output"]["value"] == 7
    assert (
        await call_mcp_tool(mesh, name, {"tag": tag, "value": 7}, meta={"recibo/idempotency-key": tag}) == final_result
    )
    assert len(mesh.target.list_handler_requests(tag)) == 1


@pytest.mark.parametrize("name", ["interview", "family"])
async def test_a_tool_answers_questions(mesh, tag, name):
    result = await call_mcp_tool(mesh, name, {"tag": tag, "recibo_conversation": tag}, "sam")
    for answer in ("Ana", "Lima", 41):
        assert result["status"] == "input_required"
        answer_arguments = {"question_id": result["questions"][0]["id"], "answer": answer}
        assert "needs the role starter" in await call_mcp_tool(mesh, "recibo_answer", answer_arguments, "vic")
        result = await call_mcp_tool(mesh, "recibo_answer", answer_arguments, "sam")
        assert "can't accept this answer" in await call_mcp_tool(
            mesh, "recibo_answer", answer_arguments, "sam", replica=1
        )
    assert (result["conversation_id"], result["output"]["value"]) == (tag, ["Ana", "Lima", 41])


async def test_no_tool_can_grant_an_approval(mesh, tag):
    pending_result = await call_mcp_tool(mesh, "payment", {"tag": tag}, "sam")
    assert "role officer must approve" in pending_result["next_step"]
    answer_arguments = {"question_id": pending_result["questions"][0]["id"], "answer": {"approved": True}}
    assert "can't be given with a tool" in await call_mcp_tool(mesh, "recibo_answer", answer_arguments, "root")
    execution_arguments = {"execution_id": pending_result["execution_id"]}
    assert await call_mcp_tool(mesh, "recibo_result", execution_arguments, replica=1) == pending_result
    assert "needs the role operator" in await call_mcp_tool(mesh, "recibo_cancel", execution_arguments, "sam")
    assert (await call_mcp_tool(mesh, "recibo_cancel", execution_arguments, "olga"))["status"] == "cancelled"
    assert not mesh.target.list_handler_requests(tag)
