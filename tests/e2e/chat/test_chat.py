"""Streaming, runtime context and conversations of a `create_agent` graph on a real mesh."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from recibo import ApiError, AsyncClient, Client
from recibo_testing.fake_provider.server import Provider
from tests.e2e.chat.support import (
    ANSWER,
    FLOWS,
    WORKERS,
    build_chat_input,
    configure_chat_cluster,
    filter_frames,
    generate_reply,
    get_message_texts,
    join_tokens,
    pause_reply,
    read_frames_until,
)
from tests.support.api.helpers import assert_problem_response, build_auth_headers, parse_sse_frames
from tests.support.cli.subprocess_cli import SubprocessCli
from tests.support.docs import extract_first_python_block
from tests.support.fake_external_service import Gate
from tests.support.fault_injection_proxy import TO_CLIENT, FaultInjectionProxy
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def provider():
    with Provider(generate_reply) as provider:
        yield provider


@pytest.fixture(scope="module")
def mesh(new_cluster, provider):
    with new_cluster(FLOWS, workers=WORKERS) as cluster:
        configure_chat_cluster(cluster, provider)
        cluster.start()
        yield cluster
        assert "Traceback" not in cluster.read_service_logs()


@pytest.fixture
def api(mesh):
    with httpx.Client(
        base_url=f"{mesh.get_replica('api').url}/v1", headers=build_auth_headers("root"), timeout=90, trust_env=False
    ) as client:
        yield client


def capture_api_error(status, request, *arguments, **options):
    with pytest.raises(ApiError) as raised:
        request(*arguments, **options)
    assert raised.value.status == status, raised.value
    return str(raised.value)


# Streams


def test_tokens_are_streamed_before_the_model_response_ends(mesh, tag):
    resume_event = pause_reply(tag)
    stream = mesh.client.stream("agent", build_chat_input(tag))
    early_frames = read_frames_until(stream, "token")
    assert (early_frames[0].type, early_frames[0].execution.streamed, early_frames[-1].text) == (
        "start",
        True,
        ANSWER[:8],
    )
    resume_event.set()
    frames = [*early_frames, *stream]
    assert join_tokens(frames) == ANSWER and not filter_frames(frames, "gap", "reset")
    (update,) = filter_frames(frames, "update")
    end = frames[-1].execution
    assert (update.node, update.data["messages"]) == ("model", end.output["messages"][-1:])
    assert {frame.message_id for frame in filter_frames(frames, "token")} == {end.output["messages"][-1]["id"]}
    assert [frame.event.type for frame in filter_frames(frames, "event")] == mesh.fetch_event_types(end.execution_id)


async def test_tool_calls_custom_data_and_a_specialists_progress_are_streamed(mesh, tag):
    async with AsyncClient(mesh.get_replica("api").url, "token-sam") as client:
        frames = [frame async for frame in client.stream("agent", build_chat_input(f"find {tag}"))]
    assert [frame.node for frame in filter_frames(frames, "update")] == ["model", "tools", "model"]
    assert [frame.text for frame in filter_frames(frames, "progress")] == [f"Looking for {tag}"]
    assert [frame.data for frame in filter_frames(frames, "custom")] == [{"looking": tag}]
    assert [(frame.data["type"], frame.text) for frame in filter_frames(frames, "message")] == [("tool", "found")]
    arguments = [part["args"] for frame in filter_frames(frames, "token") for part in frame.data["tool_call_chunks"]]
    assert json.loads("".join(arguments)) == {"order": tag}
    assert join_tokens(frames) == "The tool said: found"


def test_an_agent_inside_a_node_streams_too(mesh):
    frames = list(mesh.client.stream("nested", build_chat_input("Hi")))
    assert join_tokens(frames) == ANSWER
    assert {frame.namespace[0].partition(":")[0] for frame in filter_frames(frames, "token")} == {"node"}
    assert get_message_texts(frames[-1].execution.output) == ["Hi", ANSWER]


def test_a_repeated_idempotency_key_streams_the_first_execution_over_http(api, provider, tag):
    def post_stream():
        response = api.post(
            "/flows/agent/stream", json={"input": build_chat_input(tag)}, headers={"Idempotency-Key": tag}
        )
        assert response.headers["content-type"].startswith("text/event-stream")
        return [(frame["event"], json.loads(frame["data"])) for frame in parse_sse_frames(response.text.split("\n"))]

    first, repeated = post_stream(), post_stream()
    assert "".join(data["text"] for frame_type, data in first if frame_type == "token") == ANSWER
    assert [frame_type for frame_type, _ in repeated if frame_type != "event"] == ["start", "gap", "end"]
    assert first[-1] == repeated[-1] and len(provider.seen(tag)) == 1
    assert "message 1 is not" in assert_problem_response(
        api.post("/flows/agent/stream", json={"input": {"messages": [7]}}), 422
    )


def test_a_late_reader_gets_a_gap_frame_and_a_disconnect_does_not_stop_the_execution(mesh, tag):
    resume_event = pause_reply(tag)
    first_stream = mesh.client.stream("agent", build_chat_input(tag))
    execution_id = read_frames_until(first_stream, "token")[0].execution.execution_id
    read_frames_until(first_stream, "token")
    first_stream.close()
    late_stream = mesh.client.watch(execution_id)
    assert [frame.type for frame in read_frames_until(late_stream, "gap")] == ["start", "gap"]
    resume_event.set()
    frames = list(late_stream)
    assert join_tokens(frames) == ANSWER[16:] and not filter_frames(frames, "gap")
    assert get_message_texts(frames[-1].execution.output) == [tag, ANSWER]


def test_an_execution_started_without_streaming_emits_only_timeline_frames(mesh, provider, tag):
    resume_event = pause_reply(tag)
    stream = mesh.client.watch(mesh.client.start("agent", build_chat_input(tag)).execution_id)
    assert not next(stream).execution.streamed
    resume_event.set()
    assert {frame.type for frame in stream} == {"event", "end"}
    assert not provider.seen(tag)[0].body.get("stream")


def test_a_flow_can_enable_streaming_and_an_oversized_frame_becomes_a_gap(mesh):
    assert mesh.client.start("custom-frames", {"value": [0, 0]}).streamed
    frames = list(mesh.client.stream("custom-frames", {"value": [1, 2_000_000]}))
    assert [frame.type for frame in frames if not frame.event] == ["start", "gap", "message", "update", "end"]


def test_a_stalled_reader_does_not_block_the_execution_and_gets_a_gap_frame(mesh):
    stream = mesh.client.stream("custom-frames", {"value": [150, 200_000]})
    mesh.wait_for_output(next(stream).execution.execution_id)
    frames = list(stream)
    numbers = [frame.data[0] for frame in filter_frames(frames, "custom")]
    assert numbers == sorted(set(numbers)) and len(numbers) < 150 and filter_frames(frames, "gap")
    assert frames[-1].execution.status == "completed"


@pytest.mark.slow
def test_the_end_frame_waits_for_frames_that_nats_delivers_late(mesh, tag):
    with FaultInjectionProxy(mesh.nats_url) as proxy:
        api = mesh.start("api", env={"RECIBO_NATS_URL": proxy.url})
        with Client(api.url, "token-root") as client:
            fault, frames = proxy.hold_traffic(b".live.", match_direction=TO_CLIENT), []
            for frame in client.stream("agent", build_chat_input(tag)):
                frames.append(frame)
                if frame.event and frame.event.type == "execution.completed":
                    threading.Timer(0.6, fault.release).start()
        api.stop()
    mesh.services["api"].remove(api)
    assert fault.intercepted_bytes and join_tokens(frames) == ANSWER and not filter_frames(frames, "gap")


def test_a_stream_continues_after_its_execution_is_parked(mesh):
    stream = mesh.client.stream("signal-wait", {"value": 1})
    execution_id = next(stream).execution.execution_id
    mesh.wait_until_parked(execution_id)
    mesh.client.signal(execution_id, "go", "on")
    frames = [frame for frame in stream if not frame.event]
    assert [frame.type for frame in frames] == ["reset", "state", "update", "end"]
    assert frames[-1].execution.output == {"value": 1, "log": ["on"]}


def test_an_orchestrator_crash_restarts_the_streamed_answer_after_a_reset_frame(mesh, provider, tag):
    gate = Gate()
    mesh.target.enqueue_responses(f"{tag}/node", gate)
    context_execution_id = mesh.client.start(
        "echo-context", {"value": tag}, context={"seats": "3"}, on_behalf_of="lena"
    ).execution_id
    wait_until(lambda: mesh.target.list_handler_requests(f"{tag}/node"))
    pause_reply(tag)
    stream = mesh.client.stream("agent", build_chat_input(tag), conversation_id=tag)
    frames_before = read_frames_until(stream, "token") + read_frames_until(stream, "token")
    wait_until(lambda: mesh.client.conversation(tag).state)
    mesh.kill_and_restart("orchestrator")
    gate.open()
    frames_before += read_frames_until(stream, "reset")
    frames_after = list(stream)
    assert (join_tokens(frames_before), join_tokens(frames_after)) == (ANSWER[:16], ANSWER) and not filter_frames(
        frames_after, "gap", "reset"
    )
    assert get_message_texts(filter_frames(frames_after, "state")[0].data) == [tag]
    assert get_message_texts(frames_after[-1].execution.output) == [tag, ANSWER]
    context = {"user_id": "lena", "caller_roles": [], "seats": 3}
    assert mesh.wait_for_output(context_execution_id)["value"] == [context, {"value": {"caller": "lena", "seats": 3}}]
    assert [request.value for request in mesh.target.list_handler_requests(f"{tag}/node")] == [context, context]


def test_a_stream_reconnects_after_an_api_restart_and_reports_a_gap(mesh, tag):
    resume_event = pause_reply(tag)
    stream = mesh.client.stream("agent", build_chat_input(tag))
    frames = read_frames_until(stream, "token")
    mesh.kill_and_restart("api")
    frames += read_frames_until(stream, "gap")
    resume_event.set()
    frames += stream
    end = frames[-1].execution
    assert get_message_texts(end.output) == [tag, ANSWER] and len(filter_frames(frames, "start")) == 1
    assert [frame.event.type for frame in filter_frames(frames, "event")] == mesh.fetch_event_types(end.execution_id)


# Context and the Store


def test_the_context_carries_the_caller_and_a_starter_cannot_set_context_fields(mesh, tag):
    sam = mesh.get_client_for("sam")
    expected_context = {"user_id": "sam", "caller_roles": ["starter"], "seats": 1}
    assert sam.run("echo-context", {"value": tag})["value"] == [expected_context, {"value": {"caller": "sam"}}]
    assert sam.run("schemaless", {})["value"] == {"caller": "sam", "caller_roles": ["starter"]}
    for principal in ("sam", "olga"):
        assert "integration" in capture_api_error(
            403, mesh.get_client_for(principal).start, "echo-context", {}, context={"seats": 9}
        )


@pytest.mark.parametrize(
    ("flow", "context", "status", "expected_message"),
    [
        ("echo-context", {"seats": "many"}, 422, "seats"),
        ("echo-context", {"seat": 1}, 422, "Did you mean 'seats'"),
        ("echo-context", {"user_id": "ana"}, 422, "on_behalf_of"),
        ("echo-context", {"caller_roles": ["*"]}, 422, "from the caller"),
        ("schemaless", {"caller": "ana"}, 422, "from the caller"),
        ("schemaless", {"note": "x" * 70_000}, 413, "the limit is 65,536"),
    ],
)
def test_an_invalid_context_is_rejected(mesh, flow, context, status, expected_message):
    assert expected_message in capture_api_error(status, mesh.client.start, flow, {}, context=context)


def test_a_fork_has_its_sources_context(mesh, tag):
    source = mesh.client.start("schemaless", {}, context={"plan": tag}, on_behalf_of="lena", wait=60)
    first = mesh.client.checkpoints(source.execution_id).items[1]
    fork = mesh.get_client_for("olga").fork(source.execution_id, first.id, wait=60)
    assert fork.output == source.output == {"value": {"plan": tag, "caller": "lena", "caller_roles": []}}


def test_a_sync_tool_stores_items_per_user_across_conversations(mesh, tag):
    def store_fact(principal, fact):
        return get_message_texts(
            mesh.client.start("agent", build_chat_input(f"remember {fact}"), on_behalf_of=principal, wait=60).output
        )[-2]

    assert [store_fact(tag, "tea"), store_fact(f"{tag}2", "rum"), store_fact(tag, "jazz")] == ["tea", "rum", "jazz,tea"]
    assert mesh.execute_sql("select count(*) from store where prefix = %s", f"facts.{tag}") == [(2,)]


# Messages and conversations


@pytest.mark.parametrize("flow", ["agent", "nested"])
@pytest.mark.parametrize(
    "messages",
    [
        "Hi",
        [["user", "Hi"]],
        [{"role": "user", "content": "Hi"}],
        [{"type": "human", "content": "Hi"}],
    ],
)
def test_messages_are_accepted_in_each_input_format_and_returned_in_one_format(mesh, flow, messages):
    output = mesh.client.run(flow, {"messages": messages})
    assert [(message["type"], message["content"]) for message in output["messages"]] == [
        ("human", "Hi"),
        ("ai", ANSWER),
    ]


def test_output_messages_are_valid_input(mesh, tag):
    messages = mesh.client.run("agent", build_chat_input(f"find {tag}"))["messages"]
    assert mesh.client.run("agent", {"messages": [*messages, "Thanks"]})["messages"][:4] == messages


def test_a_conversation_shows_its_state_and_its_turns(mesh, tag):
    conversation_id, client = f"{tag}/../é?#", mesh.client
    turns = [
        client.start("agent", build_chat_input(text), conversation_id=conversation_id, wait=60)
        for text in (f"find {tag}", "Two", "3")
    ]
    conversation = mesh.get_client_for("vic").conversation(conversation_id, limit=2)
    assert (conversation.flow, conversation.busy, conversation.state_of) == ("agent", False, turns[2].execution_id)
    assert conversation.state == turns[2].output and len(conversation.state["messages"]) == 8
    assert [turn.input for turn in conversation.history.items] == [build_chat_input("3"), build_chat_input("Two")]
    earlier = client.conversation(conversation_id, at=turns[0].execution_id, cursor=conversation.history.next)
    assert earlier.state == turns[0].output and earlier.history.next is None
    assert [(turn.execution_id, turn.status) for turn in earlier.history.items] == [
        (turns[0].execution_id, "completed")
    ]
    assert "no execution" in capture_api_error(
        404, client.conversation, conversation_id, at=mesh.start_flow("schemaless")
    )


def start_waiting_turn(mesh, tag, value, principal="sam", **options):
    return (
        mesh.get_client_for(principal)
        .start("signal-wait", {"value": value}, conversation_id=tag, **options)
        .execution_id
    )


def test_conversation_state_follows_the_active_turn_and_reverts_when_it_is_cancelled(mesh, tag):
    mesh.client.signal(first := start_waiting_turn(mesh, tag, 1), "go", "one")
    mesh.wait_until_parked(second := start_waiting_turn(mesh, tag, 2))
    conversation = mesh.client.conversation(tag)
    assert (conversation.busy, conversation.state_of, conversation.state) == (
        True,
        second,
        {"value": 2, "log": ["one"]},
    )
    mesh.client.cancel(second)
    conversation = mesh.client.conversation(tag)
    assert (conversation.busy, conversation.state_of, conversation.state) == (
        False,
        first,
        {"value": 1, "log": ["one"]},
    )


def test_if_busy_reject_accepts_one_concurrent_start_and_its_idempotent_repeat(mesh, tag):
    def try_start(number):
        try:
            return start_waiting_turn(mesh, tag, number, if_busy="reject", key=f"{tag}{number}")
        except ApiError as error:
            return error.status

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(try_start, range(6)))
    assert outcomes.count(409) == 5 and list(map(try_start, range(6))) == outcomes
    (accepted,) = set(outcomes) - {409}
    mesh.client.signal(accepted, "go", "on")
    mesh.wait_for_output(accepted)
    assert try_start(6) != 409


def test_if_busy_cancel_is_limited_to_the_callers_turns_unless_the_caller_is_an_operator(mesh, tag):
    earlier = [start_waiting_turn(mesh, tag, 1), start_waiting_turn(mesh, tag, 2)]
    third = start_waiting_turn(mesh, tag, 3, if_busy="cancel", key=tag)
    assert [third in mesh.client.execution(turn_id).error.message for turn_id in earlier] == [True, True]
    other_callers_turn = start_waiting_turn(mesh, tag, 4, "root")
    assert start_waiting_turn(mesh, tag, 3, if_busy="cancel", key=tag) == third
    assert other_callers_turn in capture_api_error(403, start_waiting_turn, mesh, tag, 5, if_busy="cancel")
    assert not any(mesh.client.execution(turn_id).ended_at for turn_id in (third, other_callers_turn))
    mesh.client.signal(last := start_waiting_turn(mesh, tag, 6, "olga", if_busy="cancel"), "go", "on")
    assert mesh.wait_for_output(last) == {"value": 6, "log": ["on"]}


def test_if_busy_cancel_aborts_the_streaming_model_request(mesh, provider, tag):
    pause_reply(tag)
    first = mesh.client.stream("agent", build_chat_input(tag), conversation_id=tag)
    read_frames_until(first, "token")
    output = mesh.client.run("agent", build_chat_input("Never mind"), conversation_id=tag, if_busy="cancel")
    assert get_message_texts(output) == ["Never mind", ANSWER]
    assert list(first)[-1].execution.status == "cancelled"
    assert provider.seen(tag)[0].abandoned.wait(60)


def test_the_snippet_in_the_docs_prints_the_answer(mesh, monkeypatch, capsys):
    monkeypatch.setenv("RECIBO_API_URL", mesh.get_replica("api").url)
    monkeypatch.setenv("RECIBO_TOKEN", "token-sam")
    exec(extract_first_python_block("docs/guides/chat-agents.md"), {})
    assert capsys.readouterr().out == ANSWER


def test_cli_commands_stream_executions_and_show_conversations(mesh, tmp_path, tag):
    recibo = SubprocessCli(tmp_path, {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": "token-root"})
    process = recibo(
        "run", "agent", "--stream", "--conversation", tag, stdin=json.dumps(build_chat_input(f"find {tag}"))
    )
    assert process.stdout == "The tool said: found\n"
    assert f"Looking for {tag}" in process.stderr and process.stderr.count("accepted") == 1
    assert get_message_texts(recibo.run_json("conversation", tag)["state"])[-1] == "The tool said: found"
    assert '"content": "found"' in recibo("conversation", tag).stdout
    lines = recibo("run", "schemaless", "--stream", "--json", "--context", '{"plan": "gold"}').stdout.splitlines()
    end = json.loads(lines[-1])["execution"]
    assert end["output"]["value"]["plan"] == "gold"
    assert json.loads(recibo("show", end["execution_id"], "--stream").stdout) == end["output"]
    start_waiting_turn(mesh, f"{tag}2", 1)
    assert "busy" in recibo("run", "signal-wait", "--conversation", f"{tag}2", "--if-busy", "reject", code=1).stderr
