"""Encryption at rest, verified against the contents of a database dump."""

import base64
import json
import os
import re

import pytest

from recibo import ApiError
from recibo_contracts.limits import CHUNK_BYTES, MIB
from recibo_platform.encryption.encrypted_columns import ENCRYPTED_COLUMNS
from recibo_testing.conformance.span_collector import SpanCollector
from tests.support.cluster import CORE_SERVICES, SHORT_TIMEOUTS_ENV
from tests.support.effects.helpers import (
    OFFICER_APPROVAL,
    build_step,
    count_requests_and_effects,
    wait_for_failure,
    wait_for_matching_call,
    wait_for_results,
)
from tests.support.fake_external_service import build_scripted_response
from tests.support.operations.helpers import (
    FLOWS_PATH,
    replace_replicas,
    run_postgres_tool,
    run_recibo,
    run_recibo_json,
    start_steps_flow,
    suspend_services,
)
from tests.support.waiting import wait_until

OLD_KEY, NEW_KEY = (base64.b64encode(os.urandom(32)).decode() for _ in range(2))
PAYLOAD_KINDS = ("state", "input", "output", "record", "question", "answer", "signal", "effect")
CORRUPTION_MESSAGE = "encrypted value was changed"


def build_keys_env(*keys):
    return {"RECIBO_ENCRYPTION_KEYS": ",".join(keys)}


class MarkedExecution:
    """An execution with a unique marker in each kind of stored payload. It is parked at its question."""

    def __init__(self, mesh, tag):
        self.mesh, self.tag = mesh, tag
        self.markers = markers = {kind: f"secret-{kind}-{tag}" for kind in PAYLOAD_KINDS}
        mesh.target.enqueue_responses(
            tag, build_scripted_response("return", result={"tag": tag, "value": markers["output"], "serial": 0})
        )
        self.id = start_steps_flow(
            mesh,
            build_step("work", tag, value=markers["input"]),
            build_step("record", value=markers["record"]),
            build_step("ask", value=markers["question"]),
            build_step("wait_for"),
            build_step("pay", tag, value=markers["effect"], key=tag),
            note=markers["state"],
        )
        mesh.client.signal(self.id, "go", markers["signal"])
        mesh.wait_until_parked(self.id)

    def finish(self):
        (question,) = self.mesh.wait_for_questions(self.id)
        assert question.payload == self.markers["question"]
        self.mesh.client.answer(question.id, self.markers["answer"])
        self.assert_output()

    def assert_output(self):
        output = self.mesh.wait_for_output(self.id)
        assert output["results"] == [self.markers[kind] for kind in ("output", "record", "answer", "signal", "effect")]
        assert output["note"] == self.markers["state"]
        assert self.mesh.fetch_calls(self.id)[0].input["value"] == self.markers["input"]
        assert count_requests_and_effects(self.mesh, self.tag) == (2, 1)

    def find_marker_kinds(self, text):
        return {kind for kind, marker in self.markers.items() if marker in text or marker.encode().hex() in text}


def dump_database(mesh):
    return run_postgres_tool("pg_dump", mesh.postgres_url).decode()


@pytest.fixture(scope="module")
def collector():
    with SpanCollector() as collector:
        yield collector


@pytest.fixture(scope="module")
def mesh(new_cluster, collector):
    env = {"OTEL_EXPORTER_ZIPKIN_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
    with new_cluster(
        FLOWS_PATH, env=SHORT_TIMEOUTS_ENV | env | build_keys_env(OLD_KEY) | {"RECIBO_LOG_LEVEL": "debug"}
    ) as mesh:
        mesh.start()
        yield mesh


def test_no_payload_is_in_a_dump(mesh, tag):
    execution = MarkedExecution(mesh, tag)
    execution.finish()
    dump_text = dump_database(mesh)
    assert execution.id in dump_text
    assert execution.find_marker_kinds(dump_text) == set()


def test_rekey_covers_every_bytea_column(mesh):
    columns = mesh.execute_sql(
        "select table_schema || '.' || table_name, column_name from information_schema.columns "
        "join information_schema.tables using (table_schema, table_name) "
        "where data_type = 'bytea' and table_schema in ('recibo', 'public') and table_type = 'BASE TABLE'"
    )
    assert {(table.removeprefix("public."), column) for table, column in columns} == set(ENCRYPTED_COLUMNS)


def test_no_payload_is_in_spans_or_logs(mesh, collector, tag):
    execution = MarkedExecution(mesh, tag)
    execution.finish()
    mesh.target.enqueue_responses(
        f"{tag}/bad",
        *[build_scripted_response("return", result={"tag": tag, "serial": execution.markers["output"]})] * 3,
    )
    failed_id = start_steps_flow(mesh, build_step("work", f"{tag}/bad", value=execution.markers["input"]))
    assert wait_for_failure(mesh, failed_id).category == "invalid_output"
    expected = {
        execution.id: {"start steps", "run steps", "delegate work", "handle work", "perform pay", "record pay"},
        failed_id: {"run steps", "delegate work", "handle work", "record work"},
    }
    for execution_id, span_names in expected.items():
        trace_id = mesh.client.execution(execution_id).trace_id
        wait_until(
            lambda trace_id=trace_id, span_names=span_names: (
                span_names <= {span.name for span in collector.list_trace_spans(trace_id)}
            )
        )
    assert execution.find_marker_kinds(json.dumps([span.raw for span in list(collector.spans)])) == set()
    assert failed_id in mesh.read_service_logs()
    assert execution.find_marker_kinds(mesh.read_service_logs()) == set()
    assert OLD_KEY not in mesh.read_service_logs()


def corrupt_column(mesh, table, column, id_column, execution_id, byte_offset="20"):
    assignment = f"{column} = set_byte({column}, {byte_offset}, get_byte({column}, {byte_offset}) # 1)"
    condition = f"{id_column} like %s and octet_length({column}) > {byte_offset}"
    assert mesh.execute_sql(f"update {table} set {assignment} where {condition} returning 1", f"{execution_id}%")


def test_a_corrupted_input_fails_only_its_own_execution_in_a_batch(mesh, tag):
    with suspend_services(mesh, "orchestrator"):
        earlier_id, corrupted_id, later_id = (
            start_steps_flow(mesh, build_step("work", tag, value=index)) for index in range(3)
        )
        corrupt_column(mesh, "recibo.inputs", "input", "execution_id", corrupted_id)
    assert CORRUPTION_MESSAGE in wait_for_failure(mesh, corrupted_id).message
    assert wait_for_results(mesh, earlier_id) + wait_for_results(mesh, later_id) == [0, 2]


@pytest.mark.parametrize(("size", "byte_offset"), [(10, 20), (10, 0), (10_000, 40), (3 * CHUNK_BYTES, 40)])
def test_a_corrupted_call_reaches_no_handler_and_blocks_no_other_call(mesh, tag, size, byte_offset):
    with suspend_services(mesh, "pay"):
        corrupted_id, intact_id = (
            start_steps_flow(mesh, build_step("pay", f"{tag}/bad", value="x" * size)),
            start_steps_flow(mesh, build_step("pay", tag, value=1)),
        )
        for execution_id in (corrupted_id, intact_id):
            wait_for_matching_call(mesh, execution_id, state="pending")
        corrupt_column(mesh, "recibo.calls", "input", "id", corrupted_id, byte_offset)
    assert wait_for_results(mesh, intact_id) == [1]
    assert wait_for_failure(mesh, corrupted_id).category == "invalid_input"
    assert count_requests_and_effects(mesh, f"{tag}/bad") == (0, 0)


def test_a_corrupted_checkpoint_signal_or_question_affects_only_its_execution(mesh, tag):
    corrupted_checkpoint, corrupted_signal, intact = (MarkedExecution(mesh, f"{tag}/{index}") for index in range(3))
    corrupted_question_id = start_steps_flow(mesh, build_step("pay", tag, approval=OFFICER_APPROVAL))
    mesh.wait_until_parked(corrupted_question_id)
    corrupt_column(mesh, "checkpoint_blobs", "blob", "thread_id", corrupted_checkpoint.id)
    corrupt_column(mesh, "recibo.signals", "payload", "execution_id", corrupted_signal.id)
    corrupt_column(mesh, "recibo.calls", "input", "id", corrupted_question_id)
    assert {open_question.execution_id for open_question in mesh.client.questions().items} == {
        corrupted_checkpoint.id,
        corrupted_signal.id,
        intact.id,
    }
    with pytest.raises(ApiError, match=CORRUPTION_MESSAGE):
        mesh.fetch_calls(corrupted_question_id)
    for execution in (corrupted_checkpoint, corrupted_signal):
        mesh.client.answer(mesh.wait_for_questions(execution.id)[0].id, "yes")
        assert CORRUPTION_MESSAGE in wait_for_failure(mesh, execution.id).message
    intact.finish()


def test_a_five_mebibyte_input_and_output_are_stored_encrypted(mesh, tag):
    value = os.urandom(5 * MIB // 2).hex()
    execution_id = start_steps_flow(mesh, build_step("work", tag, value=value))
    assert wait_for_results(mesh, execution_id) == [value]
    assert mesh.target.list_handler_requests(tag)[0].value == value
    (call,) = mesh.fetch_calls(execution_id)
    assert call.input["value"] == call.output["value"] == value
    for table, column in ENCRYPTED_COLUMNS:
        for fragment in (value[:32], value[3 * MIB :][:32], value[-32:]):
            assert not mesh.execute_sql(f"select 1 from {table} where position(%s in {column}) > 0", fragment.encode())


@pytest.mark.parametrize(
    ("command", "key_list", "message"),
    [
        ("serve ledger", "", r"encrypted with the key \w{8}, which RECIBO_ENCRYPTION_KEYS lacks"),
        ("rekey", NEW_KEY, r"encrypted with the key \w{8}, which RECIBO_ENCRYPTION_KEYS lacks"),
        ("serve api", f"{OLD_KEY},hunter2", "Key 2 of RECIBO_ENCRYPTION_KEYS isn't 32 bytes in base64"),
    ],
    ids=["none", "another", "malformed"],
)
def test_a_missing_or_malformed_key_exits_with_a_one_line_error(mesh, command, key_list, message):
    result = run_recibo(mesh, *command.split(), RECIBO_PORT="0", **build_keys_env(key_list))
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert re.search(message, line)
    assert not any(secret in line for secret in (OLD_KEY, NEW_KEY, "hunter2"))


@pytest.mark.slow
def test_keys_can_be_added_rotated_and_removed_while_executions_are_parked(new_cluster):
    with new_cluster(FLOWS_PATH) as mesh:
        mesh.start()
        first, second, third, fourth = executions = [MarkedExecution(mesh, f"execution-{index}") for index in range(4)]
        first.finish()
        assert first.find_marker_kinds(dump_database(mesh)) == set(PAYLOAD_KINDS)

        # A replica that lacks the key waits to read what another replica encrypted, and fails no execution.
        replace_replicas(mesh, "api", env=build_keys_env(OLD_KEY))
        encrypted_id = start_steps_flow(mesh, build_step("work", "early", value=1))
        wait_until(lambda: "waiting for an encryption key" in mesh.read_service_logs())
        replace_replicas(mesh, "orchestrator", "ledger", env=build_keys_env(OLD_KEY))
        assert wait_for_results(mesh, encrypted_id) == [1]

        second.finish()
        assert second.find_marker_kinds(dump_database(mesh)) == set(PAYLOAD_KINDS) - {"answer"}
        assert run_recibo_json(mesh, "rekey", **build_keys_env(OLD_KEY))["changed"] > 0
        dump_text = dump_database(mesh)
        assert [execution.find_marker_kinds(dump_text) for execution in executions] == [set()] * 4

        corrupt_column(mesh, "recibo.inputs", "input", "execution_id", encrypted_id)
        assert run_recibo_json(mesh, "rekey", **build_keys_env(NEW_KEY, OLD_KEY))["damaged"] == 1
        replace_replicas(mesh, *CORE_SERVICES, env=build_keys_env(NEW_KEY))
        third.finish()
        assert third.find_marker_kinds(dump_database(mesh)) == set()

        run_recibo_json(mesh, "rekey", **build_keys_env("none", NEW_KEY))
        replace_replicas(mesh, *CORE_SERVICES)
        fourth.finish()
        for execution in executions:
            execution.assert_output()
        assert third.find_marker_kinds(dump_database(mesh)) == set(PAYLOAD_KINDS)
