"""Malformed, forged and misaddressed messages on each NATS subject of the test's own mesh."""

import json
import random
import re
import time

import pytest

from recibo_contracts import messages
from recibo_contracts.ids import generate_token
from tests.e2e.recovery.support import FLOWS, assert_new_flow_completes, start_blocked_call, wait_for_first_call
from tests.support.cluster import CORE_SERVICES
from tests.support.fake_external_service import build_scripted_response
from tests.support.raw_nats_client import RawNatsClient
from tests.support.waiting import wait_until

SEED = 2027
EDGE_CASE_VALUES = [None, True, -1, 2**70, 1e308, float("nan"), "", "\0", "\ud800", "é" * 3000, [], [[]], {}, {"v": 1}]
MALFORMED_HEADERS = [
    b"\r\n",
    b"NATS/1.0",
    b"NATS/1.0 \xff\xff\xff \xfe\r\n\r\n",
    b"NATS/1.0 503\r\n\r\n",
    b"NATS/1.0 100 Idle Heartbeat\r\n\r\n",
    b"NATS/1.0\r\ntraceparent: 00-\xff\r\ntracestate: \0\r\n: \r\nStatus: 408\r\n\r\n",
]


@pytest.fixture(scope="module")
def cluster(new_cluster):
    # No worker serves `pay-again`, so that a test can act as its worker.
    with new_cluster(FLOWS, workers=("work", "pay", "pay-again"), env={"RECIBO_LEASE": "30"}) as cluster:
        cluster.start(*CORE_SERVICES, "work", "pay")
        yield cluster


@pytest.fixture
def mesh(cluster):
    yield cluster
    assert_new_flow_completes(cluster)
    assert "Traceback" not in cluster.read_service_logs()


@pytest.fixture
def nats_client(mesh):
    with RawNatsClient(mesh.nats_url) as nats_client:
        nats_client.subscribe_to_subject(f"recibo.{mesh.name}.>")
        yield nats_client


def fetch_dead_letters(mesh):
    items, cursor = [], None
    while True:
        page = mesh.client.set_aside(limit=1000, cursor=cursor)
        items += page.items
        if not (cursor := page.next):
            return items


def wait_for_dead_letter(mesh, text):
    return wait_until(lambda: [item for item in fetch_dead_letters(mesh) if text in item.reason or text in item.sample])


def mutate_value(value, rng):
    """Return a copy of `value` with one randomly chosen element replaced or removed."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.15:
        return rng.choice(EDGE_CASE_VALUES)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.15:
        del copy[key]
    else:
        copy[key] = mutate_value(copy[key], rng)
    return copy


def generate_invalid_messages(valid_bytes, rng):
    valid_bytes = valid_bytes.partition(b"\0")[0]
    message = json.loads(valid_bytes)
    yield b""
    yield rng.randbytes(200)
    yield valid_bytes[: rng.randrange(1, len(valid_bytes))]
    yield b"[" * 100_000
    yield rng.randbytes(1_000_000)
    for version in (2, "1", None):
        yield message | {"v": version}


def test_fuzzed_messages_are_dead_lettered_and_stop_no_service(mesh, nats_client, tag):
    rng = random.Random(SEED)
    large_value = "x" * 600_000  # This size requires chunk messages.
    mesh.wait_for_output(mesh.start_flow("work-then-pay", tag=tag, value=large_value))
    assert_new_flow_completes(mesh)
    wait_until(lambda: any(message.subject.endswith("heartbeat") for message in nats_client.received_messages))
    samples_by_subject = {mesh.subjects.get_notification_subject("due"): [b'{"v":1}']}
    for message in list(nats_client.received_messages):
        if message.data and len(message.data) < 100_000:
            for subject in {message.subject, re.sub(r"(exchange|chunk)-\w+$", r"\1", message.subject)}:
                samples_by_subject.setdefault(subject, []).append(message.data)
    # No service subscribes to the high-water marks, which are read from their stream.
    service_subjects = sorted(
        subject for subject in samples_by_subject if subject.split(".")[2] not in ("inbox", "mark")
    )
    assert {subject.split(".")[2] for subject in service_subjects} == {"work", "ledger", "hint"}

    for subject in sorted(samples_by_subject):
        reply_subject = f"{mesh.subjects.get_inbox_prefix(subject.split('.')[3])}.fuzz"
        for data in (
            generate_invalid_messages(samples_by_subject[subject][0], rng)
            if subject in service_subjects
            else [b"garbage"]
        ):
            nats_client.publish(subject, data, reply_subject)
        for _ in range(40 if subject in service_subjects else 0):
            text, separator, chunk = rng.choice(samples_by_subject[subject]).partition(b"\0")
            nats_client.publish(
                subject, json.dumps(mutate_value(json.loads(text), rng)).encode() + separator + chunk, reply_subject
            )
        for headers in MALFORMED_HEADERS:
            nats_client.publish(subject, rng.choice([b"", *samples_by_subject[subject]]), reply_subject, headers)
        nats_client.publish(subject, samples_by_subject[subject][0], "not.\udcff.utf8")
        nats_client.publish(subject, f"last of {subject}".encode())
        nats_client.flush()
    for capability in ("\udcff", "a\0b", "nobody"):
        heartbeat = {"v": 1, "worker": generate_token()}
        nats_client.publish(
            mesh.subjects.get_ledger_subject(capability, "heartbeat"),
            heartbeat,
            f"{mesh.subjects.get_inbox_prefix(capability)}.fuzz",
        )

    for subject in service_subjects:
        wait_for_dead_letter(mesh, f"last of {subject}")
    wait_until(lambda: nats_client.fetch_stream_info(mesh)["state"]["messages"] == 0)


def test_the_ledger_replies_only_to_the_inbox_of_the_requesting_capability(mesh, nats_client):
    foreign_subjects = [
        f"{mesh.subjects.get_inbox_prefix('pay')}.x",
        f"{mesh.subjects.get_inbox_prefix('work')}x.y",
        mesh.subjects.get_work_subject("pay"),
    ]
    initial_count = len(fetch_dead_letters(mesh))
    for reply in foreign_subjects:
        nats_client.publish(
            mesh.subjects.get_ledger_subject("work", "heartbeat"), {"v": 1, "worker": generate_token()}, reply
        )
    wait_until(lambda: len(fetch_dead_letters(mesh)) == initial_count + len(foreign_subjects))
    nats_client.flush()
    assert not [message for message in nats_client.received_messages if message.subject in foreign_subjects]


def test_a_rejected_chunk_request_still_gets_a_response(mesh, nats_client):
    call_id = f"{'0' * 28}-{'0' * 20}"
    chunk = {"v": 1, "call": call_id, "token": generate_token(), "offset": 0}
    assert (
        nats_client.request(
            mesh.subjects.get_ledger_subject("work", "chunk"), chunk, mesh.subjects.get_inbox_prefix("work")
        )["call"]
        == call_id
    )
    wait_for_dead_letter(mesh, call_id)


def test_a_result_in_a_forged_notification_is_ignored(mesh, nats_client, tag):
    execution_id, handler_gate = start_blocked_call(mesh, tag, "pay")  # The ledger records a non-idempotent effect.
    ((owner, token),) = mesh.execute_sql("select owner, token from recibo.executions where id = %s", execution_id)
    subject, now = mesh.subjects.get_notification_subject(f"host.{owner}"), time.time()
    result = {
        "call": handler_gate.blocked_request.call,
        "position": 2**40,
        "kind": "effect",
        "name": "pay",
        "state": "completed",
    }
    result |= {"opened_at": now, "settled_at": now, "output": json.dumps({"tag": "forged", "serial": 0})}
    nats_client.publish(subject, {"v": 1, "wakes": [{"execution": execution_id, "after": 0, "results": [result]}]})
    nats_client.flush()
    handler_gate.open()
    assert mesh.wait_for_output(execution_id)["result"]["tag"] == tag

    # With a wrong MAC on the genuine notification, executions would still complete, but with one query per result.
    genuine_messages = wait_until(
        lambda: [
            message
            for message in nats_client.received_messages
            if message.subject == subject and execution_id.encode() in message.data
        ]
    )
    (result_notification,) = messages.Notification.model_validate_json(genuine_messages[0].data).result_notifications
    assert result_notification.results
    assert result_notification.mac == messages.compute_results_mac(
        token, result_notification.after, result_notification.results
    )


def test_a_handlers_result_of_the_wrong_type_never_reaches_the_graph(mesh, tag):
    mesh.target.enqueue_responses(tag, *[build_scripted_response("return", result={"tag": 7})] * 3)
    assert (
        mesh.wait_for_status(mesh.start_flow("one-call", tag=tag, name="work"), "failed").error.category
        == "invalid_output"
    )


def test_invalid_reports_are_rejected_and_dead_lettered(mesh, nats_client, tag):
    execution_id = mesh.start_flow("one-call", tag=tag, name="pay-again")
    other_id, handler_gate = start_blocked_call(mesh, f"{tag}-other", "work")
    claim = {"call": wait_for_first_call(mesh, execution_id, "pending").id, "token": generate_token()}
    worker_policy = {"kind": "effect", "policy": {"idempotent_for": 86400}}
    envelope = {"v": 1, "worker": generate_token(), "terms": worker_policy}

    def send_sync_request(capability, **sections):
        subject, inbox = (
            mesh.subjects.get_ledger_subject(capability, "exchange"),
            mesh.subjects.get_inbox_prefix(capability),
        )
        return nats_client.request(subject, envelope | sections, inbox)

    assert send_sync_request("pay-again", claims=[claim])["grants"]
    report = claim | {"outcome": "succeeded", "output": json.dumps({"tag": "wrong", "serial": 0})}

    nats_client.publish(
        mesh.subjects.get_ledger_subject("pay-again", "exchange"), envelope | {"v": 99, "reports": [report]}
    )
    wait_for_dead_letter(mesh, '"v": 99')
    send_sync_request("pay-again", reports=[report | {"call": handler_gate.blocked_request.call}])
    wait_for_dead_letter(mesh, f"{handler_gate.blocked_request.call} is not work for 'pay-again'")
    send_sync_request("work", reports=[report | {"call": handler_gate.blocked_request.call}])
    wait_for_dead_letter(mesh, f"{handler_gate.blocked_request.call} has no attempt with this report's token")
    send_sync_request("pay", reports=[report])
    wait_for_dead_letter(mesh, f"{claim['call']} is not work for 'pay'")
    send_sync_request("pay-again", reports=[report | {"output": json.dumps({"tag": "wrong", "serial": "seven"})}])
    wait_for_dead_letter(mesh, f"{claim['call']}: The output of 'pay-again' is not valid")

    handler_gate.open()
    mesh.start("pay-again")
    assert mesh.wait_for_output(other_id)["result"]["tag"] == f"{tag}-other"
    assert mesh.wait_for_output(execution_id)["result"]["tag"] == tag
