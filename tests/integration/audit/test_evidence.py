"""The audit log of a running mesh with encryption at rest. Each test that changes rows restores them."""

import contextlib
import json
import uuid
from datetime import datetime
from types import SimpleNamespace

import httpx
import psycopg
import pytest
import rfc8785

from recibo_cli.api_client.queries import fetch_all_pages
from recibo_cli.dev_server.environment import build_token_entry
from recibo_ledger.maintenance import audit_log
from recibo_platform.audit import call_records, row_checks, tree_checks
from recibo_platform.encryption.audit_keys import audit_keyring
from recibo_platform.encryption.keyring import keyring
from tests.support.api.helpers import build_auth_headers
from tests.support.audit.helpers import (
    AUDIT_KEY,
    FLOWS,
    create_cli,
    derive_public_key,
    run_verification,
    wait_until_appended,
)
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.fake_external_service import build_scripted_response
from tests.support.payloads.keys import generate_key
from tests.support.waiting import wait_until

PUBLIC_KEY = derive_public_key(AUDIT_KEY)
SCOPED_TOKENS = {
    "acme": (("*",), "acme"),
    "globex": (("*",), "globex"),
    "direct-auditor": (("auditor:direct", "viewer"), None),
}
SINK_SOURCE = """
from pathlib import Path

def append_event(event):
    with Path(__file__).with_name("heads.jsonl").open("a") as file:
        file.write(event.model_dump_json() + "\\n")
"""


@pytest.fixture(scope="module")
def mesh(new_cluster):
    env = LONG_LEASE_ENV | {"RECIBO_AUDIT_KEYS": AUDIT_KEY, "RECIBO_ENCRYPTION_KEYS": generate_key()}
    with pytest.MonkeyPatch.context() as patch, new_cluster(FLOWS, workers=("pay", "pay-again"), env=env) as mesh:
        patch.setattr(audit_log, "APPEND_INTERVAL_SECONDS", 0.05)
        patch.setattr(row_checks, "PAGE_SIZE", 7)
        patch.setattr(tree_checks, "PAGE_SIZE", 10)
        tokens = [
            build_token_entry(name, f"token-{name}", roles).model_dump() | {"tenant": tenant}
            for name, (roles, tenant) in SCOPED_TOKENS.items()
        ]
        mesh.env["RECIBO_API_TOKENS"] = json.dumps(json.loads(mesh.env["RECIBO_API_TOKENS"]) + tokens)
        (mesh.workspace_directory / "head_sink.py").write_text(SINK_SOURCE)
        mesh.workspace["sinks"] = {"heads": {"handler": "head_sink:append_event", "events": ["audit.tree_head"]}}
        mesh.workspace["schedules"] = {"yearly": {"flow": "direct", "cron": "0 0 29 2 *", "input": {"tag": "x"}}}
        mesh.save_workspace()
        mesh.start()
        wait_until(lambda: mesh.client.get_audit_log().enabled)
        yield mesh
    keyring.load_keys("")
    audit_keyring.load_keys("")


@pytest.fixture(scope="module")
def cli(mesh):
    return create_cli(mesh)


def start_approved_payment(mesh, voters=("ana", "bo")):
    tag = uuid.uuid4().hex
    execution = mesh.get_client_for("sam").start("approved", {"tag": tag, "value": 75000}, labels={"vendor": tag})
    (question,) = mesh.wait_for_questions(execution.execution_id)
    for voter in voters:
        mesh.get_client_for(voter).approve(question.id, comment="Prüfung ✓\n")
    return SimpleNamespace(execution_id=execution.execution_id, call_id=question.id, tag=tag)


@pytest.fixture(scope="module")
def payment(mesh):
    payment = start_approved_payment(mesh)
    mesh.wait_for_output(payment.execution_id)
    wait_until_appended(mesh)
    return payment


@contextlib.contextmanager
def restore_afterwards(mesh, table, row_id):
    mesh.execute_sql(f"create table saved_{table} as select * from recibo.{table} where id = '{row_id}'")
    try:
        yield
    finally:
        mesh.execute_sql(
            f"delete from recibo.{table} where id = '{row_id}'; insert into recibo.{table} table saved_{table}; "
            f"drop table saved_{table}"
        )


def list_entries(mesh, subject=None, client=None):
    wait_until_appended(mesh)
    return [json.loads(item.entry) for item in (client or mesh.client).export_evidence(subject, limit=1000).items]


def verify_offline(directory, text, code=0, key=PUBLIC_KEY):
    (directory / "evidence.jsonl").write_text(text)
    return InProcessCli(directory)("audit", "verify", "evidence.jsonl", "--public-key", key, code=code).stdout


def test_a_payments_evidence_verifies_offline_with_the_public_key(mesh, cli, payment, tmp_path):
    assert f"Public key: {PUBLIC_KEY}" in cli("audit", "status").stdout
    text = cli("audit", "export", payment.call_id).stdout
    items = list(map(json.loads, text.splitlines()))
    (effect,) = [item["payloads"] for item in items if json.loads(item["entry"])["type"] == "effect"]
    votes = [item["payloads"] for item in items if json.loads(item["entry"])["name"] == "vote"]
    assert json.loads(effect["request"])["requested_by"] == "sam"
    assert json.loads(effect["input"])["value"] == json.loads(effect["output"])["value"] == 75000
    assert [(json.loads(vote["private_detail"])["by"], vote["input"]) for vote in votes] == [
        ("ana", effect["input"]),
        ("bo", effect["input"]),
    ]
    for document in (*(item["entry"] for item in items), effect["request"], effect["outcome"], effect["decisions"]):
        assert rfc8785.dumps(json.loads(document)).decode() == document
    assert "Entries checked: 3. Problems: 0." in verify_offline(tmp_path, text)
    assert "differs in: input, output" in verify_offline(tmp_path, text.replace(":75000", ":75"), code=1)
    assert "not in the signed tree" in verify_offline(tmp_path, text.replace("vote", "veto"), code=1)
    assert "another key" in verify_offline(tmp_path, text, code=1, key=derive_public_key(generate_key()))
    assert "damaged line 1" in verify_offline(tmp_path, text[1:], code=1)
    assert "no evidence" in verify_offline(tmp_path, "", code=1)


@pytest.mark.parametrize(
    ("statement", "kind", "message"),
    [
        ("update recibo.calls set input = convert_to('{\"value\":75}', 'UTF8')", "altered", "differs in: input."),
        ("update recibo.calls set output = '{}'", "altered", "differs in: output."),
        ("update recibo.calls set receipt = replace(receipt::text, '\"bo\"', '\"eve\"')::json", "inserted", "of eve"),
        ("update recibo.calls set settled_at = now()", "altered", "differs in: time."),
        ("update recibo.calls set state = 'running'", "altered", "differs in: state."),
        ("update recibo.calls set input = input || '\\x00'", "damaged", "corrupt"),
        ("update recibo.calls set receipt = '{}'", "damaged", "can't be parsed"),
        ("delete from recibo.calls", "removed", "not by erasure or retention"),
    ],
)
def test_verification_names_a_call_that_was_changed_with_sql(mesh, cli, payment, statement, kind, message):
    with restore_afterwards(mesh, "calls", payment.call_id):
        mesh.execute_sql(f"{statement} where id = '{payment.call_id}'")
        findings = run_verification(cli, code=1)
    assert {subject for _, subject, _ in findings} == {payment.call_id}
    assert any(finding[0] == kind and message in finding[2] for finding in findings), findings


def test_verification_names_a_changed_requester_and_an_inserted_effect(mesh, cli, payment):
    forged_id = f"{payment.execution_id}-{'f' * 20}"
    with restore_afterwards(mesh, "executions", payment.execution_id), restore_afterwards(mesh, "calls", forged_id):
        mesh.execute_sql("update recibo.executions set requested_by = 'eve' where id = %s", payment.execution_id)
        mesh.execute_sql(
            "insert into recibo.calls (id, number, name, receipt, state, input) "
            "select %s, 99, name, receipt, state, input from recibo.calls where id = %s",
            forged_id,
            payment.call_id,
        )
        altered, inserted = run_verification(cli, code=1)
    assert altered[:2] == ("altered", payment.call_id) and altered[2].endswith("differs in: request.")
    assert inserted[:2] == ("inserted", forged_id)


def test_a_later_entry_does_not_conceal_an_alteration(mesh, cli, tag, tmp_path):
    mesh.wait_for_output(execution_id := mesh.client.start("direct", {"tag": tag}, labels={"t": tag}).execution_id)
    (entry,) = list_entries(mesh, execution_id)
    mesh.execute_sql("update recibo.calls set input = '{}' where id = %s", entry["subject"])
    mesh.execute_sql("insert into recibo.audit_queue (subject) values (%s)", entry["subject"])
    assert len(list_entries(mesh, execution_id)) == 2
    assert [finding[:2] for finding in run_verification(cli, code=1)] == [("altered", entry["subject"])]
    assert "differs in: input" in verify_offline(tmp_path, cli("audit", "export", execution_id).stdout, code=1)
    mesh.client.erase({"t": tag})


def test_an_input_that_is_changed_between_two_votes_is_detected(mesh, cli):
    payment = start_approved_payment(mesh, voters=["ana"])
    with restore_afterwards(mesh, "calls", payment.call_id):
        mesh.execute_sql("update recibo.calls set input = '{}' where id = %s", payment.call_id)
        assert run_verification(cli, code=1) == [("altered", payment.call_id, "Changed after the vote of ana: input.")]


def test_edits_retries_and_resolutions_are_logged_and_raise_no_alarm(mesh, cli, tag, tmp_path):
    operator, edited = mesh.get_client_for("olga"), start_approved_payment(mesh, voters=["ana"])
    mesh.get_client_for("bo").approve(edited.call_id, edits={"value": "x" * 10_000})
    mesh.get_client_for("ana").reject(edited.call_id)
    mesh.wait_for_status(edited.execution_id, "failed")
    wait_until_appended(mesh)
    operator.retry(edited.execution_id)
    mesh.wait_for_questions(edited.execution_id)
    assert run_verification(cli) == []
    operator.signal(edited.execution_id, "note")
    operator.cancel(edited.execution_id)

    mesh.target.enqueue_responses(tag, build_scripted_response("fail"))
    mesh.wait_for_status(in_doubt_id := mesh.start_flow("queued", tag=tag), "needs_attention")
    (in_doubt,) = list_entries(mesh, in_doubt_id)
    assert in_doubt["state"] == "in_doubt" and run_verification(cli) == []
    operator.resolve(in_doubt["subject"], "applied", output={"tag": tag, "serial": 1})
    mesh.wait_for_output(in_doubt_id)
    operator.fork(in_doubt_id, mesh.client.checkpoints(in_doubt_id).items[0].id, wait=60)

    mesh.get_client_for("ana").answer(mesh.wait_for_questions(question_id := mesh.start_flow("question"))[0].id, "7")
    operator.pause_schedule("yearly")
    operator.resume_schedule("yearly")
    cli("rekey")
    entries = list_entries(mesh)
    operator_actions = {entry["name"] for entry in entries if entry.get("by") == "olga"}
    assert operator_actions >= {"retry", "signal", "cancel", "resolve", "fork", "pause", "resume"}
    assert "rekey" in [entry["name"] for entry in entries if entry["subject"] == "database"]
    assert {entry["type"] for entry in list_entries(mesh, question_id)} == {"action", "question"}
    assert run_verification(cli) == []
    assert "Problems: 0." in verify_offline(tmp_path, cli("audit", "export").stdout)


def test_erasure_leaves_a_tombstone_and_a_verifiable_log(mesh, cli, tmp_path):
    payment = start_approved_payment(mesh)
    mesh.wait_for_output(payment.execution_id)
    wait_until_appended(mesh)
    mesh.client.erase({"vendor": payment.tag})
    assert run_verification(cli) == []
    *entries, tombstone = list_entries(mesh, payment.execution_id)
    assert (len(entries), tombstone["name"], tombstone["by"]) == (3, "erase_execution", "root")
    text = cli("audit", "export", payment.call_id).stdout
    assert [(item["salt"], item["payloads"]) for item in map(json.loads, text.splitlines())] == [(None, {})] * 4
    assert "Problems: 0." in verify_offline(tmp_path, text)
    assert payment.tag not in cli("audit", "export").stdout


def test_erasure_removes_the_name_of_a_user_for_whom_an_operator_acted(mesh, cli, tag):
    execution_id = mesh.client.start("question", {"tag": tag}, labels={"t": tag}).execution_id
    url = f"{mesh.client.url}/v1/executions/{execution_id}/signals/note"
    httpx.post(url, json={"on_behalf_of": tag}, headers=build_auth_headers("root"), timeout=60).raise_for_status()
    wait_until_appended(mesh)
    assert tag in cli("audit", "export", execution_id).stdout
    mesh.client.cancel(execution_id)
    wait_until(lambda: [item.refused for item in mesh.client.erase({"t": tag})] == [None])
    assert [entry["by"] for entry in list_entries(mesh, execution_id) if entry["name"] == "signal"] == ["root"]
    assert tag not in cli("audit", "export").stdout
    assert run_verification(cli) == []


def test_an_effect_that_is_erased_before_its_append_still_enters_the_log(mesh, cli, tag):
    with psycopg.connect(mesh.postgres_url) as connection:
        connection.execute("select pg_advisory_lock(7265, 9162)")  # No ledger can append.
        mesh.wait_for_output(execution_id := mesh.client.start("direct", {"tag": tag}, labels={"t": tag}).execution_id)
        assert mesh.client.get_audit_log().queued_count > 0 and run_verification(cli) == []
        mesh.client.erase({"t": tag})
        assert run_verification(cli) == []
    effect, tombstone = list_entries(mesh, execution_id)
    assert (effect["name"], effect["state"], tombstone["name"]) == ("pay-again", "completed", "erase_execution")
    assert run_verification(cli) == []


def test_an_export_has_only_the_callers_tenant_and_flows(mesh, payment, tag):
    acme, globex, auditor = map(mesh.get_client_for, SCOPED_TOKENS)
    mesh.wait_for_output(execution_id := acme.start("direct", {"tag": tag}, labels={"t": tag}).execution_id)
    assert [entry["subject"][:28] for entry in list_entries(mesh, client=acme)] == [execution_id]
    assert list_entries(mesh, execution_id, auditor) and not list_entries(mesh, payment.call_id, auditor)
    assert list_entries(mesh, client=globex) == list_entries(mesh, execution_id, globex) == []
    acme.erase({"t": tag})
    assert [entry["name"] for entry in list_entries(mesh, client=acme)] == ["pay-again", "erase_execution"]
    assert list_entries(mesh, client=globex) == []


def test_pages_cover_a_period_exactly(mesh, payment, monkeypatch):
    wait_until_appended(mesh)
    items = mesh.client.export_evidence(limit=1000).items
    since, until = (datetime.fromisoformat(json.loads(item.entry)["at"]) for item in (items[1], items[-1]))
    monkeypatch.setattr(call_records, "MAX_BATCH_BYTES", 1)
    pages = fetch_all_pages(
        lambda cursor: mesh.client.export_evidence(since=since, until=until, limit=3, cursor=cursor)
    )
    assert pages == items[1:-1]


def test_a_sink_receives_tree_heads_that_the_log_extends(mesh, cli, payment):
    wait_until_appended(mesh)
    heads_file, head = mesh.workspace_directory / "heads.jsonl", mesh.client.get_audit_log().tree_head
    wait_until(lambda: heads_file.exists() and head["signature"] in heads_file.read_text())
    assert run_verification(cli, "--heads", str(heads_file)) == []
    assert run_verification(cli, "--heads", "services.log") == []
