"""NATS permissions, with one user per service. Tests use the credentials of workers that are not running."""

import json
from pathlib import Path

import pytest

from recibo_cli.dev_server.infrastructure.servers import Nats
from recibo_cli.dev_server.services import get_nats_user
from recibo_contracts.ids import generate_token
from recibo_platform.config.workspace_loader import load_workspace
from recibo_platform.messaging.nats_users import build_user_permissions, get_worker_username
from tests.e2e.recovery.support import wait_for_first_call
from tests.support.cluster import CORE_SERVICES, Cluster
from tests.support.raw_nats_client import RawNatsClient
from tests.support.waiting import wait_until

FLOWS = Path(__file__).with_name("flows.py")
# `pay` is a prefix of the other effects' names.
WORKERS = ("work", "pay", "pay-again", "pay-approved")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return Nats(tmp_path_factory.mktemp("nats"))


@pytest.fixture(scope="module")
def mesh(tmp_path_factory, postgres, server):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), postgres.url, server.url, FLOWS, WORKERS)
    server.users = build_user_permissions(load_workspace(cluster.workspace_directory / "recibo.yaml"))
    with server, cluster:
        for name in (*CORE_SERVICES, "work"):
            add_replica_with_nats_user(cluster, server, name)
        cluster.start_stopped_replicas()
        yield cluster
    # A denied notification would only add latency, so the server log is checked for permission violations.
    lines = server.log.path.read_text().splitlines()
    assert [line for line in lines if "Violation" in line and 'worker-pay"' not in line] == []


def add_replica_with_nats_user(mesh, server, name):
    return mesh.add_replica(
        name, {"RECIBO_NATS_URL": server.get_user_url(get_nats_user(name if name in CORE_SERVICES else "effect", name))}
    )


class RawWorkerClient(RawNatsClient):
    """A raw NATS client that has a worker's credentials and sends the worker protocol's messages."""

    def __init__(self, mesh, server, name):
        super().__init__(server.get_user_url(get_worker_username(name)))
        self.inbox = mesh.subjects.get_inbox_prefix(name)
        self.pull_subject = f"$JS.API.CONSUMER.MSG.NEXT.{mesh.subjects.stream_name}.{name}"
        self._sync_subject = mesh.subjects.get_ledger_subject(name, "exchange")
        self._envelope = {"v": 1, "worker": generate_token(), "terms": {"kind": "effect", "policy": {}}}

    def request_grants(self, **sections):
        return self.request(self._sync_subject, self._envelope | sections, self.inbox).get("grants", [])

    def is_denied(self, operation, subject, *arguments):
        initial_error_count = len(self.errors)
        operation(subject, *arguments)
        self.flush()
        return any("Permissions Violation" in error for error in self.errors[initial_error_count:])


@pytest.fixture
def pay_worker(mesh, server):
    with RawWorkerClient(mesh, server, "pay") as worker:
        yield worker


def start_pending_call(mesh, tag, name):
    execution_id = mesh.start_flow("one-call", tag=tag, name=name)
    return execution_id, wait_for_first_call(mesh, execution_id, "pending").id


def build_success_report(claim):
    return claim | {"outcome": "succeeded", "output": json.dumps({"tag": "forged", "serial": 0})}


def test_services_work_with_their_own_permissions_after_the_stream_is_deleted(mesh, server, tag):
    with RawNatsClient(server.url) as admin_client:
        assert admin_client.request(f"$JS.API.STREAM.DELETE.{mesh.subjects.stream_name}")["success"]
    large_value = "x" * 2_000_000
    assert (
        mesh.wait_for_output(mesh.start_flow("one-call", tag=tag, name="work", value=large_value))["result"]["value"]
        == large_value
    )
    assert mesh.client.delegate("work", {"tag": tag}, wait=60).state == "completed"


def test_a_worker_can_subscribe_only_to_its_own_inbox(mesh, pay_worker):
    subjects = mesh.subjects
    forbidden_subjects = [
        ">",
        "_INBOX.>",
        f"_INBOX.{subjects.stream_name}.>",
        "$JS.>",
        "$JS.ACK.>",
        "$SYS.>",
        f"recibo.{mesh.name}.>",
    ]
    forbidden_subjects += [f"{subjects.get_inbox_prefix(name)}.>" for name in ("*", "work", "pay-again")]
    forbidden_subjects += [subjects.get_work_subject(name) for name in ("*", "work", "pay")]
    forbidden_subjects += [subjects.get_ledger_subject(name, "exchange") for name in ("work", "pay")]
    forbidden_subjects += [subjects.get_notification_subject(">"), subjects.get_validation_subject("one-call")]
    assert [
        subject for subject in forbidden_subjects if not pay_worker.is_denied(pay_worker.subscribe_to_subject, subject)
    ] == []
    assert not pay_worker.is_denied(pay_worker.subscribe_to_subject, f"{pay_worker.inbox}.>")


def test_a_worker_can_publish_only_to_its_own_consumer_and_ledger_subjects(mesh, pay_worker):
    subjects, stream = mesh.subjects, mesh.subjects.stream_name
    other_execution_id = [
        subjects.get_work_subject("pay"),
        subjects.get_work_subject("work"),
        subjects.get_validation_subject("one-call"),
        f"{subjects.get_inbox_prefix('work')}.1",
    ]
    other_execution_id += [subjects.get_notification_subject(topic) for topic in ("ended", "due", "runnable", "host.1")]
    other_execution_id += [
        subjects.get_ledger_subject("pay-again", verb) for verb in ("exchange", "chunk", "heartbeat")
    ]
    other_execution_id += [f"$JS.ACK.{stream}.pay-again.1.1.1.1.0", f"$JS.ACK.{stream}.pay-again.{stream}.pay.1.1.0"]
    other_execution_id += [
        f"$JS.API.STREAM.{verb}.{stream}" for verb in ("INFO", "MSG.GET", "PURGE", "DELETE", "UPDATE")
    ]
    other_execution_id += [f"$JS.API.CONSUMER.{verb}.{stream}.pay" for verb in ("CREATE", "DURABLE.CREATE", "DELETE")]
    other_execution_id += [
        f"$JS.API.CONSUMER.CREATE.{stream}",
        f"$JS.API.DIRECT.GET.{stream}",
        f"{pay_worker.pull_subject}-again",
    ]
    other_execution_id += ["$JS.API.STREAM.CREATE.mirror", f"_INBOX.{stream}.1"]
    assert [
        subject for subject in other_execution_id if not pay_worker.is_denied(pay_worker.publish, subject, b"{}")
    ] == []
    assert not pay_worker.is_denied(pay_worker.publish, pay_worker.pull_subject, b"1")


def test_a_worker_cannot_claim_or_report_a_call_of_another_capability(mesh, server, pay_worker, tag):
    execution_id, call_id = start_pending_call(mesh, tag, "pay-again")
    claim = {"call": call_id, "token": generate_token()}
    assert pay_worker.request_grants(claims=[claim]) == []
    with RawWorkerClient(mesh, server, "pay-again") as authorized_worker:
        assert len(authorized_worker.request_grants(claims=[claim])) == 1
        pay_worker.request_grants(reports=[build_success_report(claim)])
        chunk = claim | {"v": 1, "offset": 0}
        assert "data" not in pay_worker.request(
            mesh.subjects.get_ledger_subject("pay", "chunk"), chunk, pay_worker.inbox
        )
        assert mesh.fetch_calls(execution_id)[0].output is None
        authorized_worker.request_grants(reports=[build_success_report(claim)])
    assert mesh.wait_for_output(execution_id)["result"]["tag"] == "forged"


def test_a_worker_gets_no_grant_for_an_effect_until_it_is_approved(mesh, server, tag):
    (approved_id, approved_call_id), (rejected_id, rejected_call_id) = (
        start_pending_call(mesh, tag, "pay-approved") for _ in range(2)
    )
    claims = [{"call": call_id, "token": generate_token()} for call_id in (approved_call_id, rejected_call_id)]
    with RawWorkerClient(mesh, server, "pay-approved") as worker:
        assert worker.request_grants(claims=claims, reports=list(map(build_success_report, claims))) == []
        mesh.get_client_for("ana").approve(mesh.wait_for_questions(approved_id)[0].id)
        mesh.get_client_for("ana").reject(mesh.wait_for_questions(rejected_id)[0].id)
        # An approved call enters the admission queue. No claim is granted until the ledger has admitted the call.
        wait_until(
            lambda: mesh.execute_sql(
                "select 1 from recibo.calls where id = %s and queued_at is not null", approved_call_id
            )
        )
        assert [grant["call"] for grant in worker.request_grants(claims=claims)] == [approved_call_id]
        worker.request_grants(reports=list(map(build_success_report, claims)))
    mesh.wait_for_status(approved_id, "completed")
    assert mesh.wait_for_status(rejected_id, "failed") and mesh.fetch_calls(rejected_id)[0].attempts == 0


def test_reply_subjects_and_acknowledgements_change_no_outcome(mesh, server, pay_worker, tag):
    """NATS checks no permission on a reply subject, so the server publishes its responses to any subject."""
    subjects, stream = mesh.subjects, mesh.subjects.stream_name
    reply_subjects = [
        subjects.get_work_subject("pay-again"),
        subjects.get_work_subject("pay-approved"),
        subjects.get_ledger_subject("pay-again", "exchange"),
    ]
    reply_subjects += [
        subjects.get_notification_subject("ended"),
        subjects.get_notification_subject("runnable"),
        subjects.get_validation_subject("one-call"),
    ]
    reply_subjects += [f"$JS.API.CONSUMER.MSG.NEXT.{stream}.pay-again", f"$JS.API.CONSUMER.DELETE.{stream}.pay-again"]
    reply_subjects += [f"$JS.API.STREAM.PURGE.{stream}", f"$JS.API.STREAM.DELETE.{stream}"]
    other_execution_id, other_call_id = start_pending_call(mesh, f"{tag}-other", "pay-again")
    unapproved, _ = start_pending_call(mesh, f"{tag}-unapproved", "pay-approved")
    pay_execution_ids = [start_pending_call(mesh, f"{tag}-{number}", "pay")[0] for number in range(len(reply_subjects))]

    pay_worker.subscribe_to_subject(f"{pay_worker.inbox}.>")
    for reply_subject in reply_subjects:
        pay_worker.publish(pay_worker.pull_subject, {"batch": 1, "no_wait": True}, reply_subject)
        pay_worker.publish(
            subjects.get_ledger_subject("pay", "heartbeat"), {"v": 1, "worker": generate_token()}, reply_subject
        )
    for sequence in range(1, 100):
        pay_worker.publish(f"$JS.ACK.{stream}.pay.1.{sequence}.{sequence}.1.0", b"+ACK")
    for reply_subject in reply_subjects:
        pay_worker.publish(f"$JS.ACK.{stream}.pay.1.1.1.1.0", b"+ACK", reply_subject)
    wait_until(lambda: any("reply subject" in item.reason for item in mesh.client.set_aside().items))
    assert pay_worker.errors == []

    for name in WORKERS[1:]:
        add_replica_with_nats_user(mesh, server, name)
    mesh.start_stopped_replicas()
    tags = [f"{tag}-other", *(f"{tag}-{number}" for number in range(len(reply_subjects)))]
    assert [
        mesh.wait_for_output(execution_id)["result"]["tag"] for execution_id in (other_execution_id, *pay_execution_ids)
    ] == tags
    assert [len(mesh.target.list_handler_requests(call_tag)) for call_tag in tags] == [1] * len(tags)
    assert mesh.wait_for_questions(unapproved) and mesh.target.list_handler_requests(f"{tag}-unapproved") == []
    assert not any(other_call_id.encode() in message.data for message in pay_worker.received_messages)
    for name in WORKERS[1:]:
        mesh.get_replica(name).kill()
