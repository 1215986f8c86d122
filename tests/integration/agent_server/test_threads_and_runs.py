import json
import queue
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from langgraph.pregel.remote import RemoteException, RemoteGraph
from langgraph.types import Command
from langgraph_sdk.errors import (
    AuthenticationError,
    ConflictError,
    NotFoundError,
    PermissionDeniedError,
    UnprocessableEntityError,
)

from tests.support.agent_server.streams import (
    RUN_FLOWS,
    block_model,
    build_input,
    join_tokens,
    list_texts,
    read_until_token,
)
from tests.support.cluster import build_worker_entry
from tests.support.waiting import wait_until

FLOWS = RUN_FLOWS
WORKERS = {name: build_worker_entry(name) for name in ("pay", "pay-again", "pay-approved")} | {
    "clerk": ("specialists", {"handler": "flows:handle_clerk", "effects": ["pay-approved"]})
}
ENV = {}
APPROVAL = {"decisions": [{"type": "approve"}]}


@pytest.fixture(scope="module", autouse=True)
def webhook_receiver():
    """Responds with 500 to the first request for each run."""
    payloads, seen_ids = queue.Queue(), set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_repeat = payload["run_id"] in seen_ids
            seen_ids.add(payload["run_id"])
            self.send_response(200 if is_repeat else 500)
            self.end_headers()
            if is_repeat:
                payloads.put(payload)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/hooks"
        ENV["RECIBO_RUN_WEBHOOK_URLS"] = json.dumps([url])
        yield url, payloads
        server.shutdown()


@pytest.fixture
def thread_id(sdk):
    return sdk.threads.create()["thread_id"]


def list_ids(threads):
    return [thread["thread_id"] for thread in threads]


def list_statuses(sdk, thread_id):
    return [run["status"] for run in reversed(sdk.runs.list(thread_id))]


def stream_data(sdk, flow, mode, text="hi", **options):
    """Return the name and the data of each event between `metadata` and `end`."""
    parts = list(sdk.runs.stream(None, flow, input=build_input(text), stream_mode=mode, **options))
    assert (parts[0].event, parts[-1].event, parts[-1].data["status"]) == ("metadata", "end", "success")
    return [(part.event, part.data) for part in parts[1:-1]]


def start_blocked_run(mesh, sdk, thread_id, tag):
    gate = block_model(mesh, tag)
    run = sdk.runs.create(thread_id, "chat", input=build_input(tag), stream_mode="messages-tuple")
    gate.wait_until_reached()
    return run["run_id"], gate


def test_only_the_liveness_check_is_public(mesh, connect, sdk):
    assert httpx.get(f"{mesh.get_replica('api').url}/ok", trust_env=False).json() == {"ok": True}
    assert sdk.http.get("/info")["flags"]["assistants"]
    with pytest.raises(AuthenticationError, match="token"):
        connect("unknown").http.get("/info")


def test_a_bearer_token_and_a_text_body_are_accepted(mesh):
    headers = {"Authorization": "Bearer token-sam", "X-Api-Key": "another-service", "Content-Type": "text/plain"}
    url = f"{mesh.get_replica('api').url}/threads"
    response = httpx.post(url, content='{"metadata": {"a": 1}, "ttl": null}', headers=headers, trust_env=False)
    assert response.json()["metadata"] == {"a": 1}


def test_a_thread_keeps_its_state_and_metadata_across_runs(sdk, tag):
    sdk.threads.create(thread_id=tag, metadata={"a": 1})
    with pytest.raises(ConflictError):
        sdk.threads.create(thread_id=tag)
    sdk.runs.wait(tag, "echo", input=build_input("one"), metadata={"turn": 1})
    assert list_texts(sdk.runs.wait(tag, "echo", input=build_input("two"))) == ["one", "echo one", "two", "echo two"]
    sdk.threads.update(tag, metadata={"b": 2})
    thread = sdk.threads.create(thread_id=tag, if_exists="do_nothing")
    assistant_id = sdk.assistants.get("echo")["assistant_id"]
    assert thread["metadata"] == {"a": 1, "b": 2, "graph_id": "echo", "assistant_id": assistant_id}
    assert (thread["status"], len(thread["values"]["messages"])) == ("idle", 4)
    assert [(run["status"], run["metadata"]) for run in sdk.runs.list(tag)] == [
        ("success", {}),
        ("success", {"turn": 1}),
    ]
    (run,) = sdk.runs.list(tag, limit=1, select=["kwargs"])
    assert run["kwargs"]["input"] == build_input("two")
    with pytest.raises(ConflictError, match="belongs to the graph 'echo'"):
        sdk.runs.create(tag, "chat", input=build_input("three"))


def test_a_rejected_start_leaves_no_run(mesh, sdk, thread_id):
    with pytest.raises(NotFoundError):
        sdk.runs.create(str(uuid.uuid4()), "echo", input=build_input("hi"))
    with pytest.raises(UnprocessableEntityError):
        sdk.runs.create(thread_id, "payment", input={"tag": 5})
    assert mesh.execute_sql("select segment from recibo.runs where conversation_id = %s", thread_id) == []


def test_search_filters_sorts_and_pages(sdk, tag):
    ids = [sdk.threads.create(thread_id=f"{tag}-{index}", metadata={"tag": tag})["thread_id"] for index in range(4)]
    sdk.runs.wait(ids[2], "failing", input=build_input("hi"), raise_error=False)
    sdk.runs.wait(ids[1], "two-interrupts", input={"tag": tag})
    sdk.runs.wait(ids[0], "echo", input=build_input("hi"))

    def search(**query):
        return list_ids(sdk.threads.search(metadata={"tag": tag}, **query))

    assert search() == ids[::-1]
    assert search(sort_by="thread_id", sort_order="asc", offset=1, limit=2) == ids[1:3]
    assert search(sort_by="updated_at") == ids
    assert search(sort_by="status", sort_order="asc") == [ids[2], ids[0], ids[3], ids[1]]
    assert search(status="interrupted") == search(values={"tag": tag}) == search(ids=[ids[1], "none"]) == [ids[1]]
    assert (sdk.threads.count(metadata={"tag": tag}), sdk.threads.count(metadata={"tag": tag}, status="idle")) == (4, 2)
    assert sdk.threads.search(ids=ids[:1], select=["status"], extract={"last": "values.messages[-1].content"}) == [
        {"status": "idle", "extracted": {"last": "echo hi"}}
    ]


def test_a_conversation_of_the_http_api_is_a_thread(mesh, connect, sdk, tag):
    older_id = connect("sam").threads.create()["thread_id"]
    execution = mesh.get_client_for("sam").start("echo", build_input("one"), conversation_id=tag)
    mesh.wait_for_output(execution.execution_id)
    newer_id = connect("sam").threads.create()["thread_id"]
    for client in (sdk, connect("sam")):
        assert list_ids(client.threads.search(limit=3)) == [newer_id, tag, older_id]
    assert tag in list_ids(sdk.threads.search(metadata={"graph_id": "echo"}, sort_by="thread_id", limit=1000))
    (run,) = sdk.runs.list(tag)
    assert list_texts(sdk.runs.join(tag, run["run_id"])) == ["one", "echo one"]
    assert len(sdk.runs.wait(tag, "echo", input=build_input("two"))["messages"]) == 4
    assert list_ids(connect("sam").threads.search(ids=[tag])) == [tag]


def test_a_starter_sees_only_its_own_threads(mesh, connect, sdk, thread_id):
    sam = connect("sam")
    with pytest.raises(Exception, match="There is no conversation"):
        mesh.get_client_for("sam").start("echo", build_input("hi"), conversation_id=thread_id)
    run_id = sdk.runs.create(thread_id, "echo", input=build_input("hi"))["run_id"]
    own_thread_id = sam.threads.create()["thread_id"]
    for request in (
        lambda: sam.threads.get(thread_id),
        lambda: sam.threads.create(thread_id=thread_id, if_exists="do_nothing"),
        lambda: sam.threads.update(thread_id, metadata={}),
        lambda: sam.threads.delete(thread_id),
        lambda: list(sam.threads.join_stream(thread_id)),
        lambda: sam.runs.create(thread_id, "echo", input=build_input("hi"), if_not_exists="create"),
        lambda: sam.runs.list(thread_id),
        lambda: sam.runs.get(own_thread_id, run_id),
        lambda: sam.runs.cancel(thread_id, run_id),
        lambda: list(sam.runs.join_stream(thread_id, run_id)),
    ):
        with pytest.raises(NotFoundError):
            request()
    assert sam.threads.search(ids=[thread_id]) == []
    assert connect("vic").threads.get(thread_id)["thread_id"] == thread_id
    with pytest.raises(PermissionDeniedError):
        connect("vic").threads.delete(thread_id)


def test_deleting_a_thread_or_a_run_keeps_every_receipt(mesh, sdk, connect, tag):
    sam = connect("sam")
    sam.runs.wait(tag, "payment", input={"tag": tag}, if_not_exists="create")
    sdk.runs.wait(tag, "payment", command={"resume": APPROVAL})
    run = sam.runs.list(tag)[0]
    sam.runs.delete(tag, run["run_id"])
    assert list_statuses(sam, tag) == ["interrupted"]
    assert sam.threads.prune([tag, "none"]) == {"pruned_count": 1}
    with pytest.raises(NotFoundError):
        sam.threads.get(tag)
    assert sdk.threads.search(ids=[tag]) == []
    assert [call.state for call in mesh.fetch_calls(run["execution_id"])] == ["completed"]
    # The id can be used again, for a thread with no state.
    assert list_texts(sam.runs.wait(tag, "echo", input=build_input("hi"), if_not_exists="create")) == ["hi", "echo hi"]
    assert list_ids(sdk.threads.search(ids=[tag])) == [tag]


def test_a_stateless_run_leaves_a_thread_only_on_request(sdk):
    deleted, kept = sdk.runs.create_batch(
        [{"assistant_id": "echo", "input": build_input("hi"), "on_completion": value} for value in ("delete", "keep")]
    )
    for run in (deleted, kept):
        assert list_texts(sdk.runs.join(run["thread_id"], run["run_id"])) == ["hi", "echo hi"]
    assert list_ids(sdk.threads.search(ids=[deleted["thread_id"], kept["thread_id"]])) == [kept["thread_id"]]
    with pytest.raises(NotFoundError):
        sdk.threads.get(deleted["thread_id"])


def test_a_failed_run_reports_its_error(sdk, thread_id):
    with pytest.raises(Exception, match="ValueError: no stock"):
        sdk.runs.wait(thread_id, "failing", input=build_input("hi"))
    assert (list_statuses(sdk, thread_id), sdk.threads.get(thread_id)["status"]) == (["error"], "error")
    with pytest.raises(RemoteException, match="no stock"):
        RemoteGraph("failing", sync_client=sdk).invoke(build_input("hi"))


def test_the_stream_modes_of_the_graph(sdk):
    assert [list_texts(data) for _, data in stream_data(sdk, "echo", "values")] == [["hi"], ["hi", "echo hi"]]
    custom, (_, update) = stream_data(sdk, "echo", ["custom", "updates"])
    assert (custom, list_texts(update["reply"])) == (("custom", {"progress": 1}), ["echo hi"])
    assert [(data["name"], "result" in data) for _, data in stream_data(sdk, "echo", "tasks")] == [
        ("reply", False),
        ("reply", True),
    ]
    checkpoints = [data for _, data in stream_data(sdk, "echo", "checkpoints")]
    assert [checkpoint["next"] for checkpoint in checkpoints] == [["__start__"], ["reply"], []]
    assert checkpoints[2]["parent_checkpoint"] == checkpoints[1]["checkpoint"]
    debug_events = stream_data(sdk, "echo", "debug")
    assert {data["type"] for _, data in debug_events} == {"checkpoint", "task", "task_result"}
    assert "langgraph_auth_user" not in json.dumps(debug_events).replace("langgraph_auth_user_id", "")


def test_the_stream_modes_of_messages_tools_and_events(sdk, tag):
    events = stream_data(sdk, "chat", ["messages-tuple", "messages", "events"], tag)
    tuples = [data for name, data in events if name == "messages"]
    assert "".join(chunk["content"] for chunk, _ in tuples) == "abcdef"
    assert (tuples[0][0]["type"], tuples[0][1]["langgraph_node"]) == ("AIMessageChunk", "model")
    assert [data[0]["content"] for name, data in events if name == "messages/partial"][:3] == ["a", "ab", "abc"]
    assert [name for name, _ in events].count("messages/metadata") == 1
    callbacks = [data for name, data in events if name == "events"]
    assert (callbacks[0]["event"], callbacks[-1]["event"]) == ("on_chain_start", "on_chain_end")
    chunks = [event["data"]["chunk"] for event in callbacks if event["event"] == "on_chat_model_stream"]
    assert "".join(chunk["content"] for chunk in chunks) == "abcdef"
    start, end = (data for _, data in stream_data(sdk, "tool-user", "tools"))
    assert start == {"event": "on_tool_start", "toolCallId": "call-1", "name": "double", "input": {"number": 4}}
    assert (end["event"], end["name"], end["output"]["content"]) == ("on_tool_end", "double", "8")


def test_subgraph_events_are_named_after_their_namespace(sdk):
    assert [name for name, _ in stream_data(sdk, "nested", "updates")] == ["updates"]
    names = [name for name, _ in stream_data(sdk, "nested", "updates", stream_subgraphs=True)]
    assert [name.partition(":")[0] for name in names] == ["updates|inner", "updates"]
    assert [data["event"] for _, data in stream_data(sdk, "nested", "lifecycle")] == ["started", "completed"]


def test_an_event_above_the_message_limit_of_nats_arrives_whole(sdk):
    text = "x" * 700_000
    assert list_texts(stream_data(sdk, "echo", "values", text)[-1][1]) == [text, f"echo {text}"]


def test_a_stream_continues_after_its_last_event_id(mesh, sdk, thread_id, tag):
    run_id, gate = start_blocked_run(mesh, sdk, thread_id, tag)
    stream = sdk.runs.join_stream(thread_id, run_id)
    first_parts = read_until_token(stream, "b")
    stream.close()
    gate.open()
    sdk.runs.join(thread_id, run_id)
    later_parts = list(sdk.runs.join_stream(thread_id, run_id, last_event_id=first_parts[-1].id))
    assert (join_tokens(first_parts), join_tokens(later_parts)) == ("ab", "cdef")
    assert {part.event for part in later_parts} == {"messages", "end"}
    parts = list(sdk.runs.join_stream(thread_id, run_id, last_event_id="nonsense"))
    assert [part.data for part in parts if part.event == "gap"] == [{"reason": "unknown_id"}]


def test_a_disconnect_cancels_the_run_on_request(mesh, sdk, thread_id, tag):
    gate = block_model(mesh, tag)
    stream = sdk.runs.stream(
        thread_id, "chat", input=build_input(tag), stream_mode="messages-tuple", on_disconnect="cancel"
    )
    read_until_token(stream, "c")
    stream.close()
    wait_until(lambda: list_statuses(sdk, thread_id) == ["interrupted"])
    assert sdk.runs.list(thread_id)[0]["cancel_reason"] == "Cancelled by root."
    gate.open()


def test_enqueue_waits_and_reject_refuses(mesh, sdk, thread_id, tag):
    _, gate = start_blocked_run(mesh, sdk, thread_id, tag)
    with pytest.raises(ConflictError, match="busy"):
        sdk.runs.create(thread_id, "chat", input=build_input("refused"), multitask_strategy="reject")
    run = sdk.runs.create(thread_id, "chat", input=build_input("next"), multitask_strategy="enqueue")
    assert (list_statuses(sdk, thread_id), sdk.threads.get(thread_id)["status"]) == (["running", "pending"], "busy")
    gate.open()
    assert list_texts(sdk.runs.join(thread_id, run["run_id"])) == [tag, "abcdef", "next", "abcdef"]


@pytest.mark.parametrize("strategy", ["interrupt", "rollback"])
def test_interrupt_and_rollback_end_the_running_run(mesh, sdk, thread_id, tag, strategy):
    run_id, gate = start_blocked_run(mesh, sdk, thread_id, tag)
    stream = sdk.runs.join_stream(thread_id, run_id)
    read_until_token(stream, "c")
    values = sdk.runs.wait(thread_id, "chat", input=build_input("next"), multitask_strategy=strategy)
    assert list_texts(values)[-2:] == ["next", "abcdef"]
    assert [part.data["status"] for part in stream] == ["interrupted"]
    gate.open()


def test_a_delayed_run_is_pending_until_it_is_cancelled(sdk, thread_id):
    runs = [sdk.runs.create(thread_id, "echo", input=build_input("hi"), after_seconds=3600) for _ in range(3)]
    with pytest.raises(ConflictError, match="Cancel the run first"):
        sdk.runs.delete(thread_id, runs[0]["run_id"])
    sdk.runs.cancel(thread_id, runs[0]["run_id"], wait=True)
    sdk.runs.cancel_many(thread_id=thread_id, run_ids=[runs[2]["run_id"]])
    assert list_statuses(sdk, thread_id) == ["interrupted", "pending", "interrupted"]
    sdk.runs.cancel_many(status="pending")
    assert sdk.runs.list(thread_id, status="pending") == []


def test_a_webhook_is_retried_and_limited_to_the_allowed_urls(sdk, webhook_receiver):
    url, payloads = webhook_receiver
    with pytest.raises(UnprocessableEntityError, match="RECIBO_RUN_WEBHOOK_URLS"):
        sdk.runs.create(None, "echo", input=build_input("hi"), webhook=f"{url}-other")
    run = sdk.runs.create(None, "echo", input=build_input("hi"), webhook=f"{url}/runs")
    payload = payloads.get(timeout=60)
    assert (payload["run_id"], payload["status"]) == (run["run_id"], "success")
    assert list_texts(payload["values"]) == ["hi", "echo hi"]


def test_remote_graph_resumes_each_interrupt(sdk, tag):
    graph, config = RemoteGraph("two-interrupts", sync_client=sdk), {"configurable": {"thread_id": tag}}
    assert graph.invoke({"tag": tag}, config)["__interrupt__"][0]["value"] == "first?"
    thread = sdk.threads.get(tag)
    assert (thread["status"], [item["value"] for (item,) in thread["interrupts"].values()]) == (
        "interrupted",
        ["first?"],
    )
    updates = list(graph.stream(Command(resume="a"), config))
    assert (updates[0], updates[1]["__interrupt__"][0]["value"]) == ({"first": {"answers": ["a"]}}, "second?")
    assert graph.invoke(Command(resume=False), config) == {"tag": tag, "answers": ["a", False]}
    assert list_statuses(sdk, tag) == ["interrupted", "interrupted", "success"]
    assert len({run["execution_id"] for run in sdk.runs.list(tag)}) == 1
    with pytest.raises(ConflictError, match="no interrupt"):
        sdk.runs.create(tag, "two-interrupts", command={"resume": "again"})


def test_parallel_interrupts_are_answered_by_id(sdk, thread_id):
    interrupts = sdk.runs.wait(thread_id, "parallel-questions", input={})["__interrupt__"]
    ids = {interrupt["value"]: interrupt["id"] for interrupt in interrupts}

    def resume(value, **options):
        return sdk.runs.create(thread_id, "parallel-questions", command={"resume": value}, **options)["run_id"]

    with pytest.raises(UnprocessableEntityError, match="2 interrupts"):
        resume("ambiguous")
    with pytest.raises(UnprocessableEntityError, match="whole number"):
        resume({ids["number?"]: "seven"})
    with pytest.raises(ConflictError, match="UnknownInterruptError"):
        resume({ids["number?"]: 7, "0" * 32: 1}, strict_resume=True)
    assert list_statuses(sdk, thread_id) == ["interrupted"]
    assert sdk.runs.join(thread_id, resume({ids["number?"]: 7, ids["word?"]: "w"})) == {"answers": [7, "w"]}


def test_a_new_input_replaces_a_pending_interrupt(sdk, thread_id):
    sdk.runs.wait(thread_id, "two-interrupts", input={"tag": "old"})
    values = sdk.runs.wait(thread_id, "two-interrupts", input={"tag": "new"}, multitask_strategy="reject")
    assert (values["tag"], values["__interrupt__"][0]["value"]) == ("new", "first?")


def test_resume_answers_an_approval_only_under_the_rules_of_the_ledger(mesh, sdk, connect, tag):
    sam = connect("sam")
    (interrupt,) = sam.runs.wait(tag, "payment", input={"tag": tag}, if_not_exists="create")["__interrupt__"]
    (action,) = interrupt["value"]["action_requests"]
    assert (action["name"], action["args"]["tag"]) == ("pay-approved", tag)
    with pytest.raises(PermissionDeniedError, match="role officer"):
        sam.runs.create(tag, "payment", command={"resume": APPROVAL})
    edit = {"type": "edit", "edited_action": {"name": "pay-approved", "args": {"tag": "other"}}}
    with pytest.raises(Exception, match="edit"):
        sdk.runs.create(tag, "payment", command={"resume": {"decisions": [edit]}})
    assert (list_statuses(sam, tag), mesh.target.list_handler_requests(tag)) == (["interrupted"], [])
    parts = list(sdk.runs.stream(tag, "payment", command={"resume": {interrupt["id"]: APPROVAL}}))
    assert ("gap" not in [part.event for part in parts], parts[-2].data["answers"]) == (True, [tag])
    assert len(mesh.target.list_handler_requests(tag)) == 1


def test_a_requester_cannot_approve_its_own_payment(mesh, sdk, thread_id, tag):
    sdk.runs.wait(thread_id, "payment", input={"tag": tag})
    with pytest.raises(PermissionDeniedError):
        sdk.runs.create(thread_id, "payment", command={"resume": APPROVAL})
    assert mesh.target.list_handler_requests(tag) == []


def test_a_checkpoint_with_two_approvals_does_not_identify_the_second(mesh, sdk, connect, tag):
    flow = "parent-of-two-payments"
    connect("sam").runs.wait(tag, flow, input={"tag": tag}, if_not_exists="create")
    checkpoint = sdk.threads.get_state(tag)["checkpoint"]
    (interrupt,) = sdk.runs.wait(tag, flow, command={"resume": APPROVAL}, checkpoint=checkpoint)["__interrupt__"]
    assert interrupt["value"]["action_requests"][0]["args"]["tag"] == f"{tag}-2"
    with pytest.raises(ConflictError, match="INTERRUPT_ID"):
        sdk.runs.create(tag, flow, command={"resume": APPROVAL}, checkpoint=checkpoint)
    assert mesh.target.list_handler_requests(f"{tag}-2") == []


@pytest.mark.parametrize("flow", ["parent-of-payment", "delegated-payment"])
def test_the_approval_of_a_child_or_a_specialist_interrupts_the_run(sdk, connect, tag, flow):
    parts = list(connect("sam").runs.stream(tag, flow, input={"tag": tag}, if_not_exists="create"))
    assert parts[-2].data["__interrupt__"][0]["value"]["action_requests"][0]["name"] == "pay-approved"
    parts = list(sdk.runs.stream(tag, flow, command={"resume": APPROVAL}))
    assert (parts[-2].data["answers"], parts[-1].data["status"]) == ([tag], "success")


def test_a_resume_streams_an_execution_of_the_http_api_in_its_own_modes(mesh, sdk, tag):
    execution = mesh.client.start("two-interrupts", {"tag": tag}, conversation_id=tag, stream=True)
    mesh.wait_until_parked(execution.execution_id)
    parts = list(sdk.runs.stream(tag, "two-interrupts", command={"resume": "a"}, stream_mode=["events", "updates"]))
    assert {part.event for part in parts} == {"metadata", "events", "updates", "end"}
    assert parts[-2].data["__interrupt__"][0]["value"] == "second?"
    assert sdk.runs.wait(tag, "two-interrupts", command={"resume": "b"})["answers"] == ["a", "b"]
    assert list_statuses(sdk, tag) == ["interrupted", "interrupted", "success"]


def test_only_an_operator_cancels_a_run_whose_effects_would_be_undone(connect, tag):
    sam = connect("sam")
    sam.runs.wait(tag, "undoable-payment", input={"tag": tag}, if_not_exists="create")
    run_id = sam.runs.list(tag)[0]["run_id"]
    for request in (
        lambda: sam.runs.cancel(tag, run_id),
        lambda: sam.runs.create(tag, "undoable-payment", input={"tag": tag}),
        lambda: sam.threads.delete(tag),
    ):
        with pytest.raises(PermissionDeniedError, match="would undo"):
            request()
    connect("olga").runs.cancel(tag, run_id)
    assert sam.threads.get(tag)["status"] == "idle"


def test_the_thread_stream_follows_one_run_after_another(sdk, thread_id):
    def read_run(stream):
        parts = [next(stream)]
        while parts[-1].data.get("status") != "run_done":
            parts.append(next(stream))
        return parts

    sdk.runs.create(thread_id, "echo", input=build_input("one"), stream_mode="custom")
    stream = sdk.threads.join_stream(thread_id, last_event_id="-", stream_mode=["run_modes", "state_update"])
    parts = read_run(stream)
    assert [part.event for part in parts] == ["metadata", "custom", "state_update", "metadata"]
    stream.close()
    stream = sdk.threads.join_stream(thread_id, last_event_id=parts[-1].id)
    sdk.runs.wait(thread_id, "echo", input=build_input("two"))
    assert list_texts(read_run(stream)[1].data)[-1] == "echo two"
    stream.close()


def test_a_thread_stream_lists_the_interrupts_that_a_run_answers(sdk, thread_id):
    (interrupt,) = sdk.runs.wait(thread_id, "two-interrupts", input={})["__interrupt__"]
    run_id = sdk.runs.create(thread_id, "two-interrupts", command={"resume": {interrupt["id"]: 1}})["run_id"]
    parts = sdk.threads.join_stream(thread_id, last_event_id="-", stream_mode="lifecycle")
    data = next(part.data for part in parts if part.event == "interrupts")
    parts.close()
    assert data == {"run_id": run_id, "answered": [interrupt["id"]]}
