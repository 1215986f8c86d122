"""Searches, exports, costs and reconciliation through the API, the client and the CLI of one in-process cluster."""

import csv
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from recibo import Client
from recibo.errors import ApiError
from recibo_api.streaming import call_export
from recibo_cli.dev_server.environment import build_token_entry
from recibo_contracts.errors import Unavailable
from recibo_contracts.http import ModelRequestRecord
from recibo_contracts.http.search import CallSummary
from recibo_contracts.ids import generate_execution_id
from recibo_platform.engine.search.call_search import CallSearch
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.cluster import LONG_LEASE_ENV, ROLES_BY_PRINCIPAL, build_worker_entry
from tests.support.fake_external_service import Gate
from tests.support.waiting import wait_until

WORKERS = {name: build_worker_entry(name) for name in ("work", "pay", "pay-approved")}
WORKERS["transfer"] = ("effects", {"handler": "flows:handle_transfer"})
FLOW_VIEWERS = {"batch-viewer": ["viewer:batch"], "works-viewer": ["viewer:works"], "pays-viewer": ["viewer:pays"]}


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster(Path(__file__).with_name("flows.py"), workers=WORKERS, env=LONG_LEASE_ENV) as cluster:
        roles_by_principal = ROLES_BY_PRINCIPAL | FLOW_VIEWERS
        tokens = [build_token_entry(name, f"token-{name}", roles) for name, roles in roles_by_principal.items()]
        cluster.env["RECIBO_API_TOKENS"] = json.dumps([token.model_dump() for token in tokens])
        cluster.start()
        yield cluster


@pytest.fixture
def recibo(cluster):
    return InProcessCli.for_cluster(cluster)


def run_flow(cluster, flow, label, status="completed", client=None, **input):
    execution_id = (client or cluster.client).start(flow, {"tag": label} | input, labels={"test": label}).execution_id
    cluster.wait_for_status(execution_id, status)
    return execution_id


def find_execution_ids(client, **filters):
    return [call.execution_id for call in client.search_calls(**filters).items]


def wait_until_queue_is_empty(cluster, table):
    wait_until(lambda: not cluster.execute_sql(f"select from recibo.{table}"))


# Calls


def test_calls_are_found_by_business_key_and_idempotency_key(cluster, recibo, tag):
    first_id, repeated_id = (run_flow(cluster, "pays", tag, key=tag) for _ in range(2))
    keyless_id = run_flow(cluster, "pays", tag)
    keyed_request, keyless_request = cluster.target.applied[tag]
    repeated_call, first_call = recibo.run_json("calls", "--business-key", tag)["items"]
    assert (repeated_call["execution_id"], repeated_call["reuses"]) == (repeated_id, first_call["id"])
    assert find_execution_ids(cluster.client, idempotency_key=keyed_request.key) == [repeated_id, first_id]
    assert find_execution_ids(cluster.client, idempotency_key=keyless_request.key) == [keyless_id]
    assert find_execution_ids(cluster.client, idempotency_key=first_call["id"]) == []


def test_calls_are_found_by_the_principal_who_approved_or_rejected_them(cluster, recibo, tag):
    execution_ids = [cluster.client.start("approves", {"tag": tag}, labels={"test": tag}).execution_id for _ in "ab"]
    approved_id, rejected_id = (cluster.wait_for_questions(id)[0].id for id in execution_ids)
    assert [call.waits_for for call in cluster.client.search_calls(labels={"test": tag}).items] == ["approval"] * 2
    assert "pending: approval" in recibo("calls", "--label", f"test={tag}").stdout
    cluster.get_client_for("ana").approve(approved_id)
    cluster.get_client_for("bo").reject(rejected_id)
    decisions = {
        name: [
            (call.id, call.approvers, call.rejected_by, call.waits_for)
            for call in cluster.client.search_calls(approver=name, labels={"test": tag}).items
        ]
        for name in ("ana", "bo", "root")
    }
    assert decisions == {
        "ana": [(approved_id, ("ana",), None, None)],
        "bo": [(rejected_id, (), "bo", None)],
        "root": [],
    }
    assert approved_id in recibo("calls", "--approver", "ana").stdout


def test_a_running_call_is_found_by_its_name_and_state(cluster, tag):
    cluster.target.enqueue_responses(tag, gate := Gate())
    execution_id = cluster.start_flow("pays", tag=tag)
    gate.wait_until_reached()
    assert execution_id in find_execution_ids(cluster.client, name="pay", state="running")
    gate.open()


def test_an_export_has_exact_numbers_and_no_formula(cluster, recibo, tag):
    with Client(cluster.client.url, "token-root", on_behalf_of="=1+1") as client:
        run_flow(cluster, "transfers", tag, client=client, value="12345678901234567.89")
    (line,) = recibo("calls", "--label", f"test={tag}", "--format", "jsonl").stdout.splitlines()
    assert list(json.loads(line)) == list(CallSummary.model_fields)
    assert CallSummary.model_validate_json(line).requested_by == "=1+1"
    text = recibo("calls", "--label", f"test={tag}", "--format", "csv").stdout
    (row,) = csv.DictReader(io.StringIO(text.removeprefix("\ufeff")))
    assert (row["requested_by"], json.loads(row["input"])["amount"]) == ("'=1+1", "12345678901234567.89")


def test_an_export_spans_pages_and_an_interrupted_one_fails(cluster, recibo, tag, monkeypatch):
    execution_ids = [run_flow(cluster, "pays", tag) for _ in range(3)]
    command = ("calls", "--label", f"test={tag}", "--format", "jsonl")
    monkeypatch.setattr(call_export, "_PAGE_SIZE", 1)
    assert [json.loads(line)["execution_id"] for line in recibo(*command).stdout.splitlines()] == execution_ids[::-1]
    fetch_page = CallSearch.fetch_page

    async def fail_after_first_page(search, cursor, limit):
        if cursor:
            raise Unavailable("PostgreSQL is not available.")
        return await fetch_page(search, cursor, limit)

    monkeypatch.setattr(CallSearch, "fetch_page", fail_after_first_page)
    assert "The export is incomplete" in recibo(*command, code=1).stderr


def test_a_search_and_an_export_include_only_the_callers_scope(cluster, tag):
    with Client(cluster.client.url, "token-root", tenant="acme") as tenant_client:
        tenant_id = run_flow(cluster, "pays", tag, client=tenant_client, key=tag)
        starter_id = run_flow(cluster, "pays", tag, client=cluster.get_client_for("sam"), key=tag)
        assert find_execution_ids(tenant_client, business_key=tag) == [tenant_id]
        expected_ids_by_client = {
            tenant_client: [tenant_id],
            cluster.get_client_for("sam"): [starter_id],
            cluster.get_client_for("pays-viewer"): [starter_id, tenant_id],
            cluster.get_client_for("works-viewer"): [],
        }
        for client, expected_ids in expected_ids_by_client.items():
            assert find_execution_ids(client, labels={"test": tag}) == expected_ids
            lines = b"".join(client.export_calls("jsonl", labels={"test": tag})).splitlines()
            assert [json.loads(line)["execution_id"] for line in lines] == expected_ids
    assert find_execution_ids(cluster.client, business_key=tag) == [starter_id]
    assert find_execution_ids(cluster.client, business_key=tag, tenant="acme") == [tenant_id]


# Costs


def insert_model_request(cluster, call_id, usd, *, day=1, is_open=False, **fields):
    record = ModelRequestRecord(
        at=datetime(2026, 3, day, 23, 30, tzinfo=UTC),
        attempt=1,
        operation="chat",
        **{"engine": "fast", "input_tokens": 10, "output_tokens": 2, "usd": usd, "seconds": 1} | fields,
    )
    cluster.execute_sql(
        "insert into recibo.model_requests (call_id, id, attempt, digest, record, open_until) "
        "values (%s, %s, '', '', %s, case when %s then now() end)",
        *(call_id, generate_execution_id(), record.model_dump_json(), is_open),
    )


def run_batch(cluster, tag, client=None):
    """Return the id of a batch, and the id of its child's delegation."""
    batch_id = run_flow(cluster, "batch", tag, client=client)
    return batch_id, cluster.fetch_calls(cluster.fetch_calls(batch_id)[0].child_id)[0].id


def sum_costs(client, by, **filters):
    return {group.key: str(group.usd) for group in client.list_costs(by, **filters).items}


def test_an_executions_cost_includes_its_childrens(cluster, recibo, tag):
    batch_id, call_id = run_batch(cluster, tag)
    insert_model_request(cluster, call_id, Decimal("0.1"))
    insert_model_request(cluster, call_id, Decimal("0.01"))
    insert_model_request(cluster, call_id, None)
    assert recibo.run_json("cost", batch_id) == {
        "request_count": 3,
        "unpriced_count": 1,
        "input_tokens": 30,
        "output_tokens": 6,
        "usd": "0.11",
    }
    assert "$0.11 and 1 request of unknown cost" in recibo("show", batch_id).stdout
    assert "$0.11 + 1 of unknown cost" in recibo("cost", "--label", f"test={tag}").stdout


def test_cost_totals_count_each_request_once_in_every_grouping_and_scope(cluster, recibo, tag):
    labels = {"test": tag}
    with Client(cluster.client.url, "token-root", tenant=tag) as tenant_client:
        (_, call_id), (_, tenant_call_id) = run_batch(cluster, tag), run_batch(cluster, tag, tenant_client)
        insert_model_request(cluster, call_id, Decimal("0.1"), error="a NUL: \0")
        insert_model_request(cluster, tenant_call_id, Decimal("0.02"), day=2, engine="-smart")
        wait_until_queue_is_empty(cluster, "cost_queue")
        insert_model_request(cluster, call_id, Decimal("0.003"), is_open=True)  # It stays in the queue.
        assert sum_costs(tenant_client, "label:test") == {tag: "0.02"}
    assert {by: sum_costs(cluster.client, by, labels=labels) for by in ("flow", "capability", "tenant", "day")} == {
        "flow": {"batch": "0.123"},
        "capability": {"work": "0.123"},
        "tenant": {None: "0.103", tag: "0.02"},
        "day": {"2026-03-01": "0.103", "2026-03-02": "0.02"},
    }
    assert sum_costs(cluster.client, "label:test")[tag] == "0.123"
    assert sum_costs(cluster.client, "engine", labels=labels, since=date(2026, 3, 2)) == {"-smart": "0.02"}
    assert sum_costs(cluster.client, "engine", labels=labels, until=date(2026, 3, 2)) == {"fast": "0.103"}
    assert {name: sum_costs(cluster.get_client_for(name), "flow", labels=labels) for name in FLOW_VIEWERS} == {
        "batch-viewer": {"batch": "0.123"},
        "works-viewer": {"works": "0.123"},
        "pays-viewer": {},
    }
    first_page = cluster.client.list_costs("tenant", labels=labels, limit=1)
    assert sum_costs(cluster.client, "tenant", labels=labels, cursor=first_page.next) == {tag: "0.02"}
    export = recibo("cost", "--by", "engine", "--label", f"test={tag}", "--format", "csv").stdout
    assert export.splitlines()[1:] == ["'-smart,1,0,10,2,0.02", "fast,2,0,20,4,0.103"]
    with pytest.raises(ApiError, match="Pass one label"):
        cluster.client.list_costs("label:team", labels=labels)
    cluster.execute_sql("update recibo.model_requests set open_until = null")
    wait_until_queue_is_empty(cluster, "cost_queue")
    assert sum_costs(cluster.client, "flow", labels=labels) == {"batch": "0.123"}


def test_erasure_removes_an_executions_terms_and_costs(cluster, tag):
    retained_id, erased_id = (run_flow(cluster, "pays", label, key=label) for label in (f"{tag}-retained", tag))
    retained_call, erased_call = (cluster.fetch_calls(id)[0] for id in (retained_id, erased_id))
    insert_model_request(cluster, retained_call.id, Decimal(1), engine=tag)
    insert_model_request(cluster, erased_call.id, Decimal(2), engine=tag)
    for table in ("cost_queue", "call_term_queue"):
        wait_until_queue_is_empty(cluster, table)
    insert_model_request(cluster, erased_call.id, Decimal(4), engine=tag, is_open=True)
    assert [item.refused for item in cluster.client.erase({"test": tag})] == [None]
    assert sum_costs(cluster.client, "engine")[tag] == "1"
    assert cluster.execute_sql("select from recibo.cost_totals where label_value = %s", tag) == []
    for table in ("call_terms", "cost_queue"):
        assert cluster.execute_sql(f"select from recibo.{table} where call_id = %s", erased_call.id) == []
    assert find_execution_ids(cluster.client, business_key=f"{tag}-retained") == [retained_id]


# Reconciliation


def run_transfers(cluster, label, amounts_by_invoice):
    """Return the call of each invoice. The effect of an invoice whose name starts with `lost` is in doubt."""
    calls = {}
    for invoice, amount in amounts_by_invoice.items():
        status = "needs_attention" if invoice.startswith("lost") else "completed"
        execution_id = run_flow(cluster, "transfers", label, status, tag=invoice, value=amount, key=label + invoice)
        (calls[invoice],) = cluster.fetch_calls(execution_id)
    return calls


def test_reconcile_resolves_only_the_effects_that_the_statement_proves_applied(cluster, recibo, tag, tmp_path):
    amounts = dict.fromkeys(
        ("paid", "absent", "twice", "differs", "lost-listed", "lost-absent", "lost-differs"), "1200.5"
    )
    calls = run_transfers(cluster, tag, amounts)
    run_flow(cluster, "transfers", tag, tag="paid", value="1200.5", key=f"{tag}paid")  # It reuses the first result.
    rows = [(invoice, "1.200,50") for invoice in ("paid", "twice", "twice", "lost-listed")]
    rows += [("differs", "1.200,51"), ("lost-differs", "12,00")]
    lines = ["Statement", "Idempotency Key;Amount;Number"]
    lines += [f"{calls[invoice].idempotency_key.upper()};{amount} €;7" for invoice, amount in rows]
    (file := tmp_path / "statement.csv").write_text("\n".join([*lines, "unknown;5,00;8", "Total;6.019,51;"]), "cp1252")
    command = ("reconcile", "transfer", str(file), "--label", f"test={tag}")

    report = recibo.run_json(*command, code=3)
    invoices = {call.id: invoice for invoice, call in calls.items()}
    assert {(finding["outcome"], invoices.get(finding["call_id"])) for finding in report["findings"]} == {
        ("only_in_ledger", "absent"),
        ("twice", "twice"),
        ("different_amount", "differs"),
        ("different_amount", "lost-differs"),
        ("applied", "lost-listed"),
        ("in_doubt", "lost-absent"),
        ("only_at_target", None),
    }
    assert (report["counts"]["matched"], report["skipped_lines"]) == (2, [10])
    assert "Pass the output with --output" in recibo(*command, "--resolve", code=3).stdout
    assert cluster.client.call(calls["lost-listed"].id).state == "in_doubt"

    assert ": resolved" in recibo(*command, "--resolve", "--output", "{number: <Number>}", code=3).stdout
    resolved_call, *other_calls = (cluster.client.call(calls[name].id) for name in amounts if name.startswith("lost"))
    assert (resolved_call.output, resolved_call.settled_by) == ({"number": 7}, "root")
    assert [(call.state, call.attempts) for call in other_calls] == [("in_doubt", 1)] * 2
    cluster.wait_for_status(resolved_call.execution_id, "completed")


def test_reconcile_does_not_resolve_by_fields_within_one_tenant(cluster, recibo, tag, tmp_path):
    invoice = f"lost-{tag}"
    with Client(cluster.client.url, "token-root", tenant=tag) as client:
        execution_id = run_flow(cluster, "transfers", tag, "needs_attention", client, tag=invoice, value="5", key=tag)
    (file := tmp_path / "bank.csv").write_text(f"Invoice,Amount\n{invoice},5\n")
    command = ("reconcile", "transfer", str(file), "--match", "invoice=Invoice")
    environment = {"RECIBO_API_URL": cluster.client.url, "RECIBO_TOKEN": "token-root", "RECIBO_TENANT": tag}

    for cli, options in ((recibo, ("--tenant", tag)), (InProcessCli(tmp_path, environment), ())):
        assert cli.run_json(*command, *options, code=3)["counts"]["applied"] == 0
        assert "--key" in cli(*command, *options, "--resolve", "--output", "{number: 7}", code=2).stderr
    assert [call.state for call in cluster.fetch_calls(execution_id)] == ["in_doubt"]
    assert recibo.run_json(*command, code=3)["counts"]["applied"] == 1


def test_reconcile_matches_by_field_and_exits_with_zero_if_nothing_differs(cluster, recibo, tag, tmp_path):
    (call,) = run_transfers(cluster, tag, {"A-17": "120"}).values()
    (file := tmp_path / "bank.csv").write_text("Invoice,Debit,Status\na-17,-120.00,Booked\nA-17,-120.00,Rejected\n")
    options = ("--match", "invoice=Invoice", "--amount", "amount=Debit", "--where", "status=booked")
    options += ("--label", f"test={tag}")
    assert "--amount-factor -1" in recibo("reconcile", "transfer", str(file), *options, code=3).stderr
    export = recibo("reconcile", "transfer", str(file), *options, "--amount-factor", "-1", "--format", "csv").stdout
    assert export.splitlines()[1:] == [f"matched,{call.id},completed,2,a-17,120,120.00,False,"]
    filtered = recibo("reconcile", "transfer", str(file), *options, "--where", "invoice=B", code=3)
    assert "--where excluded every row: none has 'B' in the column 'invoice'" in filtered.stderr
    assert "pass --key" in recibo("reconcile", "transfer", str(file), *options, "--resolve", code=2).stderr
    assert "Did you mean 'transfer'?" in recibo("reconcile", "transfr", str(file), *options, code=1).stderr
