"""The inbox, evidence, outcomes and notifications, through the client and the CLI, with encryption at rest."""

import json

import pytest

from recibo.errors import ApiError
from recibo_cli.dev_server.environment import build_token_entry
from recibo_ledger.maintenance import audit_log
from recibo_platform.encryption.audit_keys import audit_keyring
from recibo_platform.encryption.keyring import keyring
from tests.support.audit.helpers import AUDIT_KEY, create_cli, run_verification, wait_until_appended
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.debugging.helpers import wait_until_finalized
from tests.support.fake_external_service import build_scripted_response
from tests.support.inbox.helpers import FLOWS, WORKERS, create_effects_in_doubt, open_question
from tests.support.payloads.keys import generate_key
from tests.support.waiting import wait_until

PUBLIC_URL = "http://127.0.0.1:8400"
SCOPED_TOKENS = {
    "acme-starter": ("sam", ("starter",), "acme"),
    "acme-ana": ("ana", ("officer",), "acme"),
    "wire-officer": ("wanda", ("officer:wires",), None),
    "demoted-bo": ("bo", ("guest",), None),
}


@pytest.fixture(scope="module")
def mesh(new_cluster):
    env = LONG_LEASE_ENV | {"RECIBO_AUDIT_KEYS": AUDIT_KEY, "RECIBO_ENCRYPTION_KEYS": generate_key()}
    with pytest.MonkeyPatch.context() as patch, new_cluster(FLOWS, workers=WORKERS, env=env) as mesh:
        patch.setattr(audit_log, "APPEND_INTERVAL_SECONDS", 0.05)
        tokens = [
            build_token_entry(name, f"token-{key}", roles).model_dump() | {"tenant": tenant}
            for key, (name, roles, tenant) in SCOPED_TOKENS.items()
        ]
        mesh.env["RECIBO_API_TOKENS"] = json.dumps(json.loads(mesh.env["RECIBO_API_TOKENS"]) + tokens)
        mesh.env["RECIBO_PUBLIC_URL"] = PUBLIC_URL
        mesh.workspace["sinks"] = {"file": {"handler": "flows:append_event"}}
        mesh.save_workspace()
        mesh.start()
        yield mesh
    keyring.load_keys("")
    audit_keyring.load_keys("")


@pytest.fixture
def ana(mesh):
    return mesh.get_client_for("ana")


@pytest.fixture
def ana_cli(mesh):
    env = {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": "token-ana"}
    return InProcessCli(mesh.workspace_directory, env)


def list_ids(client, **options):
    return [item.id for item in client.get_inbox(**options).items]


def wait_for_notification(mesh, event_type, execution_id):
    path = mesh.workspace_directory / "events.jsonl"

    def find_events():
        events = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else ())
        return [event for event in events if (event["type"], event["execution_id"]) == (event_type, execution_id)]

    return wait_until(find_events)[0]


def test_the_inbox_is_searched_filtered_sorted_and_counted(mesh, ana, ana_cli, tag):
    first_id = open_question(mesh, "transfers", f"{tag}-Núñez", {"risk": "velocity"}, labels={"region": "eu"})
    second_id, third_id = open_question(mesh, "wires", tag), open_question(mesh, "asks", tag, "1h")
    assert list_ids(ana, search=tag) == [first_id, second_id, third_id]
    assert list_ids(ana, search=tag, sort="newest") == [third_id, second_id, first_id]
    for words in ("NÚÑEZ", "velocity", "region=eu", f"…{first_id[20:28]}"):
        assert list_ids(ana, search=f"{tag} {words}") == [first_id], words
    assert list_ids(ana, search=tag, labels={"region": "eu"}) == [first_id]
    assert list_ids(ana, search=tag, flow="wires") == list_ids(ana, search=tag, name="wire") == [second_id]
    assert list_ids(ana, search=tag, kind="question") == [third_id]

    for sort, expected_ids in (
        ("expiry", [third_id, second_id, first_id]),
        ("newest", [third_id, second_id, first_id]),
    ):
        first_page = ana.get_inbox(search=tag, sort=sort, limit=2)
        last_page = ana.get_inbox(search=tag, sort=sort, limit=2, cursor=first_page.next)
        assert [item.id for item in first_page.items + last_page.items] == expected_ids
        assert (first_page.total, last_page.total, last_page.next) == (3, 3, None)
    cursor = ana.get_inbox(search=tag, limit=1).next
    ana.approve(first_id)
    assert list_ids(ana, search=tag, cursor=cursor) == [second_id, third_id]
    stdout = ana_cli("inbox", "--search", tag, "--flow", "wires").stdout
    assert second_id in stdout and "0 of 2" in stdout and "Waiting for you: 1. Waiting for others: 0." in stdout


def test_an_item_waits_for_others_once_the_caller_cannot_vote(mesh, ana, tag):
    question_id = open_question(mesh, "wires", tag)
    assert ana.get_inbox(search=tag).counts == {"me": 1, "others": 0}
    ana.approve(question_id)
    for principal, expected_group in (("ana", "others"), ("bo", "me"), ("root", "others"), ("vic", "others")):
        (item,) = mesh.get_client_for(principal).get_inbox(search=tag, waiting_for=expected_group).items
        assert (item.id, item.waiting_for, item.vote_count) == (question_id, expected_group, 1)
    assert ana.get_inbox(search=tag, waiting_for="me").total == 0


def test_totals_and_decisions_respect_tenants_and_grants(mesh, ana, tag):
    tenant_id = open_question(mesh, "transfers", tag, principal="acme-starter")
    wire_id = open_question(mesh, "wires", tag)
    expected_ids = {"acme-ana": [tenant_id], "acme-starter": [tenant_id], "wire-officer": [wire_id], "sam": []}
    for principal, ids in expected_ids.items():
        inbox = mesh.get_client_for(principal).get_inbox(search=tag)
        assert ([item.id for item in inbox.items], inbox.total) == (ids, len(ids)), principal
    assert mesh.get_client_for("wire-officer").get_inbox().flows == ("wires",)
    mesh.get_client_for("acme-ana").approve(tenant_id)
    mesh.get_client_for("bo").approve(wire_id)
    assert [decision.outcome.id for decision in mesh.get_client_for("acme-ana").list_decisions().items] == [tenant_id]
    assert tenant_id not in [decision.outcome.id for decision in ana.list_decisions().items]
    assert mesh.get_client_for("demoted-bo").list_decisions().items == []


def test_past_decisions_show_that_an_approved_effect_failed(mesh, ana, ana_cli, tag):
    mesh.target.enqueue_responses(tag, build_scripted_response("not_applied", retry=False, message="Account closed"))
    failed_id, rejected_id = (open_question(mesh, "transfers", tag) for _ in range(2))
    ana.approve(failed_id)
    ana.reject(rejected_id, comment="Duplicate")
    mesh.wait_for_status(failed_id[:28], "failed")
    first_page = ana.list_decisions(limit=1)
    (rejection,), (approval,) = first_page.items, ana.list_decisions(limit=1, cursor=first_page.next).items
    assert (rejection.approved, rejection.comment, rejection.outcome.status) == (False, "Duplicate", "rejected")
    assert (approval.approved, approval.outcome.status, approval.outcome.state) == (True, "approved", "failed")
    assert "Approved by ana. The effect failed" in ana_cli("decisions").stdout
    assert "Rejected by ana: Duplicate" in ana_cli("inbox", rejected_id).stdout
    with pytest.raises(ApiError, match="already answered by ana, who approved it"):
        ana.approve(failed_id)


def test_an_outcome_distinguishes_open_expired_and_cancelled(mesh, ana, tag):
    cancelled_id, expired_id = open_question(mesh, "transfers", tag), open_question(mesh, "asks", tag, "1h")
    assert (ana.get_outcome(cancelled_id).status, ana.get_inbox(search=tag).total) == ("open", 2)
    mesh.client.cancel(cancelled_id[:28])
    mesh.execute_sql(
        "update recibo.calls set due_at = now(), version = version + 1 where id = %s returning id", expired_id
    )
    assert (ana.get_outcome(cancelled_id).status, ana.get_outcome(expired_id).status) == ("cancelled", "expired")
    assert ana.get_inbox(search=tag).total == 0


def test_evidence_is_stored_encrypted_audited_and_erased(mesh, ana, ana_cli, tag):
    evidence = {"reason": f"secret-{tag}", "score": 0.93}
    question_id = open_question(mesh, "transfers", tag, evidence, labels={"order": tag})
    question = ana.get_question(question_id)
    assert (question.evidence, question.flow, question.labels) == (evidence, "transfers", {"order": tag})
    assert evidence["reason"] in ana_cli("inbox", question_id).stdout
    with pytest.raises(ApiError, match="amount: the value must have at most 2 decimal places"):
        ana.approve(question_id, edits={"amount": "80.005"})
    ana.approve(question_id)
    mesh.wait_for_output(question.execution_id)
    assert ana.call(question_id).evidence == evidence
    ((stored,),) = mesh.execute_sql("select encode(evidence, 'hex') from recibo.calls where id = %s", question_id)
    assert tag.encode().hex() not in stored

    wait_until_appended(mesh)
    update_sql = "update recibo.calls set evidence = decode(%s, 'hex') where id = %s returning id"
    mesh.execute_sql(update_sql, b'"altered"'.hex(), question_id)
    ((_, subject, message),) = run_verification(create_cli(mesh), code=1)
    assert subject == question_id and "evidence" in message
    mesh.execute_sql(update_sql, stored, question_id)

    wait_until(lambda: not mesh.client.erase({"order": tag})[0].refused)
    assert mesh.execute_sql("select 1 from recibo.decisions where call_id = %s", question_id) == []


@pytest.mark.parametrize("notes_length", [10, 600_000])
def test_an_effect_tool_in_a_specialist_attaches_evidence(mesh, ana, tag, notes_length):
    question_id = open_question(mesh, "delegates", tag, "n" * notes_length)
    assert ana.get_question(question_id).evidence == {"invoice": tag, "notes": "n" * notes_length}
    ana.approve(question_id)
    mesh.wait_for_output(question_id[:28])
    assert len(mesh.target.applied[tag]) == 1


def test_every_effect_in_doubt_is_counted_and_named(mesh, tag):
    execution_id, calls = create_effects_in_doubt(mesh, tag)
    page = mesh.client.list_attention_items(search=tag)
    (item,) = page.items
    assert (page.total, item.call_ids, item.first_call.payload) == (1, tuple(call.id for call in calls), calls[0].input)
    assert item.execution.attention.calls == (calls[0].id,)
    assert mesh.get_client_for("acme-starter").list_attention_items().total == 0
    cli = InProcessCli.for_cluster(mesh)
    assert "1 of 3" in cli("inbox", "--attention").stdout
    stdout = cli("resolve", calls[0].id, "not_applied").stdout
    assert f"Still unresolved: 2. The next call is {calls[1].id}." in stdout
    event = wait_for_notification(mesh, "call.in_doubt", execution_id)
    assert (event["roles"], event["url"]) == (["operator"], f"{PUBLIC_URL}/#/inbox/{execution_id}")


def test_a_notification_has_the_roles_and_a_link(mesh, tag):
    question_id = open_question(mesh, "transfers", tag)
    event = wait_for_notification(mesh, "question.opened", question_id[:28])
    assert (event["roles"], event["url"]) == (["officer"], f"{PUBLIC_URL}/#/inbox/{question_id}")


def test_a_traceback_has_no_exception_message_while_encryption_is_on(mesh, tag):
    message = f"Account {tag}\n  holder {tag}"
    mesh.target.enqueue_responses(tag, build_scripted_response("not_applied", retry=False, message=message))
    question_id = open_question(mesh, "transfers", tag)
    mesh.get_client_for("ana").approve(question_id)
    mesh.wait_for_status(question_id[:28], "failed")
    diagnostics = mesh.client.get_diagnostics(question_id[:28])
    (call,) = diagnostics.call_tracebacks
    assert "in call_external_service" in call.traceback and call.traceback.endswith("NotApplied")
    assert "in run_operation" in diagnostics.traceback and tag not in diagnostics.traceback + call.traceback


def test_a_handled_exception_and_the_blocked_input_of_a_fork_are_stored_encrypted(mesh, tag):
    mesh.wait_for_output(source_id := mesh.start_flow("payment-with-error-handler", tag=tag, value=1))
    (error,) = mesh.client.get_diagnostics(wait_until_finalized(mesh, source_id, "completed")).handled_errors
    assert error.traceback.endswith(f"ValueError: No invoice for {tag}")

    fork_id = mesh.client.fork(source_id, input={"tag": tag, "value": 2}).execution_id
    assert tag not in mesh.wait_for_status(fork_id, "needs_attention").attention.message
    request = mesh.client.get_diagnostics(fork_id).blocked_request
    assert (request.name, request.input["tag"], request.input["value"]) == ("pay", tag, 2)
    assert mesh.client.list_attention_items(execution_id=fork_id).items[0].effect_name == "pay"
    env = {"RECIBO_API_URL": mesh.get_replica("api").url, "RECIBO_TOKEN": "token-root"}
    report = InProcessCli(mesh.workspace_directory, env)("show", fork_id).stdout
    assert "Input of the blocked request for 'pay'" in report and '"value": 2' in report
    blobs = mesh.execute_sql("select blob from checkpoint_writes where task_id ~ '^(traceback/|blocked_request)'")
    assert len(blobs) >= 2 and not any(tag.encode() in blob for (blob,) in blobs)

    mesh.client.retry(fork_id, release=True)
    mesh.wait_for_output(fork_id)
    assert mesh.client.get_diagnostics(fork_id).blocked_request is None


def test_a_search_reads_large_encrypted_evidence_and_counts_what_it_cannot_decrypt(mesh, ana, ana_cli, tag):
    # The word spans two of the chunks in which a large payload is searched.
    question_id = open_question(mesh, "transfers", tag, "n" * (2**19 - 4) + " Overdue", labels={"order": tag})
    inbox = ana.get_inbox(search="overdue", labels={"order": tag})
    assert ([item.id for item in inbox.items], inbox.unsearched_count) == ([question_id], 0)
    ((summary,),) = mesh.execute_sql("select open_question::text from recibo.calls where id = %s", question_id)
    assert "officer" in summary and "overdue" not in summary.lower()

    mesh.execute_sql("update recibo.calls set evidence = '\\xc1ffffffff00' where id = %s returning id", question_id)
    inbox = ana.get_inbox(search="overdue", labels={"order": tag})
    assert (inbox.total, inbox.unsearched_count) == (0, 1)
    stdout = ana_cli("inbox", "--search", "overdue", "--label", f"order={tag}").stdout
    assert "1 other item can't be decrypted" in " ".join(stdout.split())
    mesh.execute_sql("update recibo.calls set evidence = null where id = %s returning id", question_id)
    ana.reject(question_id)
    assert mesh.execute_sql("select open_question::text from recibo.calls where id = %s", question_id) == [(None,)]


@pytest.mark.parametrize("parameter", ["search", "flow", "name"])
def test_a_filter_with_a_nul_character_is_rejected(ana, parameter):
    with pytest.raises(ApiError, match=parameter) as error:
        ana.get_inbox(**{parameter: "a\0b"})
    assert error.value.status == 422
