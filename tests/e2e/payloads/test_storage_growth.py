"""Storage grows linearly with a conversation, and its shared payloads are read, forked and erased as a whole."""

import base64
import json
import os
from pathlib import Path

import pytest
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.conninfo import make_conninfo

from benchmarks.storage import flows, workloads
from recibo_orchestrator.langgraph_integration.checkpointer import BufferedCheckpointer
from recibo_orchestrator.langgraph_integration.class_allowlist import collect_allowed_classes
from recibo_orchestrator.langgraph_integration.serializer import StateSerializer
from recibo_platform.config.settings import Settings
from recibo_platform.database.migrate import open_database
from recibo_platform.encryption.keyring import keyring
from recibo_testing.fake_provider.server import Provider
from tests.support.cluster import CORE_SERVICES, SHORT_TIMEOUTS_ENV
from tests.support.operations.helpers import replace_replicas, run_recibo
from tests.support.payloads.keys import generate_key

PAYLOAD_TABLES = (
    *("checkpoints", "checkpoint_blobs", "checkpoint_writes", "recibo.payload_blocks"),
    *("recibo.executions", "recibo.inputs", "recibo.calls", "recibo.events", "recibo.model_requests"),
)
SCOPE_BLOCKS_SQL = "recibo.payload_blocks where scope = recibo.compute_payload_scope(%s)"


@pytest.fixture(scope="module", params=["plaintext", "encrypted"])
def mesh(request, new_cluster):
    env = SHORT_TIMEOUTS_ENV | {"RECIBO_ENCRYPTION_KEYS": generate_key() if request.param == "encrypted" else ""}
    env["RECIBO_PARK_AFTER"] = "3"
    with Provider(workloads.build_agent_reply) as provider, new_cluster(flows.__file__, workers=(), env=env) as mesh:
        mesh.workspace |= workloads.build_workspace(provider, "flows")
        mesh.save_workspace()
        mesh.start(*CORE_SERVICES, "gateway", "search", "speaker", "researcher")
        yield mesh


def count_row_bytes(mesh):
    """Return the size of the live rows. The size of the files would also depend on when PostgreSQL prunes pages."""
    return sum(
        mesh.execute_sql(f"select coalesce(sum(pg_column_size(t)), 0) from {table} t")[0][0] for table in PAYLOAD_TABLES
    )


def count_blocks(mesh, conversation_id):
    return mesh.execute_sql(f"select count(*) from {SCOPE_BLOCKS_SQL}", conversation_id)[0][0]


@pytest.mark.parametrize(
    "run_workload",
    [workloads.run_chat, workloads.run_tool_loop, workloads.run_declared_agent, workloads.run_agentic_loop],
)
def test_ten_times_the_turns_takes_about_ten_times_the_bytes(mesh, run_workload):
    growth = []
    for turn_count in (6, 60):
        initial_bytes = count_row_bytes(mesh)
        run_workload(mesh.client, turn_count)
        growth.append(count_row_bytes(mesh) - initial_bytes)
    assert 5 < growth[1] / growth[0] < 13


def test_a_new_turn_does_not_rewrite_the_row_of_a_completed_turn(mesh):
    conversation_id = workloads.run_chat(mesh.client, 1)
    sql = "select xmin::text from recibo.executions where conversation_id = %s and turn = 0"
    row_version = mesh.execute_sql(sql, conversation_id)
    mesh.client.run("chat", {"messages": [{"role": "user", "content": "More."}]}, conversation_id=conversation_id)
    assert mesh.execute_sql(sql, conversation_id) == row_version


async def list_checkpointed_texts(saver, conversation_id):
    config = {"configurable": {"thread_id": conversation_id}}
    checkpoints = [saved async for saved in saver.alist(config)]
    assert (await saver.aget_tuple(config)).checkpoint == checkpoints[0].checkpoint
    return [
        [message.text for message in saved.checkpoint["channel_values"].get("messages", ())]
        for saved in sorted(checkpoints, key=lambda saved: saved.metadata["step"])
    ]


def build_chat_texts(turn_count):
    prompts = [flows.generate_text(flows.PROMPT_CHARS, str(turn)) for turn in range(turn_count)]
    return [text for prompt in prompts for text in (prompt, flows.generate_reply(prompt))]


async def test_every_checkpoint_of_a_chat_has_the_messages_of_its_step(mesh):
    conversation_id, texts = workloads.run_chat(mesh.client, 20), build_chat_texts(20)
    expected = [texts[: 2 * turn + step] for turn in range(20) for step in range(3)]
    keys = mesh.env["RECIBO_ENCRYPTION_KEYS"]
    try:
        async with open_database(Settings(postgres_url=mesh.postgres_url, encryption_keys=keys)) as database:
            serializer = StateSerializer(collect_allowed_classes(Path(__file__), []))
            saver = BufferedCheckpointer(database, serializer, None, "another conversation", {})
            assert await list_checkpointed_texts(saver, conversation_id) == expected
    finally:
        keyring.load_keys("")
    if not keys:
        url = make_conninfo(mesh.postgres_url, options="-csearch_path=recibo_langgraph")
        async with AsyncPostgresSaver.from_conn_string(url) as saver:
            assert await list_checkpointed_texts(saver, conversation_id) == expected
    for turn in mesh.client.conversation(conversation_id).history.items:
        state = mesh.client.conversation(conversation_id, at=turn.execution_id).state
        output = mesh.client.execution(turn.execution_id).output
        assert [message["content"] for message in state["messages"]] == texts[: len(output["messages"])]
        assert [message["content"] for message in output["messages"]] == texts[: len(output["messages"])]


def test_a_fork_has_its_own_blocks_and_none_from_after_its_checkpoint(mesh):
    conversation_id = workloads.run_chat(mesh.client, 12)
    turns = mesh.client.conversation(conversation_id).history.items
    source_id = turns[-6].execution_id
    (checkpoint,) = [saved for saved in mesh.client.checkpoints(source_id).items if "reply" in saved.next]
    fork_id = mesh.client.fork(source_id, checkpoint.id).execution_id
    assert [message["content"] for message in mesh.wait_for_output(fork_id)["messages"]] == build_chat_texts(6)
    later_text = build_chat_texts(7)[-1].encode()
    assert not mesh.execute_sql(f"select 1 from {SCOPE_BLOCKS_SQL} and position(%s in data) > 0", fork_id, later_text)
    mesh.execute_sql(f"delete from {SCOPE_BLOCKS_SQL}", conversation_id)
    output = mesh.client.run("chat", {"messages": [{"role": "user", "content": "More."}]}, conversation_id=fork_id)
    assert [message["content"] for message in output["messages"][:12]] == build_chat_texts(6)


def test_erasure_deletes_the_blocks_of_only_its_conversation(mesh, tag):
    input = {"messages": [{"role": "user", "content": flows.generate_text(9000, tag)}]}
    erased, retained = (mesh.client.start("chat", input, labels={"user": tag + suffix}) for suffix in "ab")
    outputs = [mesh.wait_for_output(execution.execution_id) for execution in (erased, retained)]
    assert count_blocks(mesh, erased.conversation_id) > 0
    assert len(mesh.client.erase({"user": f"{tag}a"})) == 1
    assert count_blocks(mesh, erased.conversation_id) == 0
    assert mesh.client.execution(retained.execution_id).output == outputs[1]


def test_a_file_is_stored_once_and_survives_a_deploy_check_and_a_recovery(mesh):
    content, initial_bytes = base64.b64encode(os.urandom(1_000_000)).decode(), count_row_bytes(mesh)
    execution_id = mesh.start_flow("file", content=content)
    mesh.wait_until_parked(execution_id)
    report = run_recibo(mesh, "doctor", "--json")
    checks = json.loads(report.stdout)["checks"]
    assert [check["verdict"] for check in checks if check["check"] == "deploy"] == ["ok"], checks
    replace_replicas(mesh, "orchestrator")
    mesh.start("hash-file")
    assert mesh.wait_for_output(execution_id)["content"] == content
    assert mesh.fetch_calls(execution_id)[0].input == content
    assert count_row_bytes(mesh) - initial_bytes < 1.25 * len(content)
