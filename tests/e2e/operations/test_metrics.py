"""Metric values on real processes, and their consistency with the alerts, the dashboard and the runbook."""

import json
import re
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import psycopg
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from recibo import APPLICATION_TABLES_SQL
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST
from tests.support.cluster import CORE_SERVICES
from tests.support.effects.helpers import OFFICER_APPROVAL, build_step, wait_for_failure, wait_for_matching_call
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.operations.helpers import FLOWS_PATH, start_steps_flow
from tests.support.paths import REPOSITORY_ROOT
from tests.support.probes import fetch_probe_status
from tests.support.programs import provision_promtool
from tests.support.waiting import wait_until

ALERTS_PATH = REPOSITORY_ROOT / "charts/recibo/files/alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS_PATH.read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads(ALERTS_PATH.with_name("dashboard.json").read_text())["panels"]
QUERIES = [item["expr"] for item in (*RULES, *(target for panel in PANELS for target in panel["targets"]))]
RUNBOOK = (REPOSITORY_ROOT / "docs/operations/runbook.md").read_text()
SUFFIXES = {"gauge": [""], "counter": ["_total"], "histogram": ["", "_bucket", "_count", "_sum"]}


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with new_cluster(FLOWS_PATH, workers=("work", "pay", "pay-again")) as mesh:
        mesh.workspace["outboxes"] = {"shop": {"url_env": "SHOP_URL"}}
        mesh.save_workspace()
        mesh.env["SHOP_URL"] = mesh.postgres_url
        mesh.execute_sql(APPLICATION_TABLES_SQL)
        mesh.start(*CORE_SERVICES, "work", "pay")
        mesh.start("gateway")
        yield mesh


def scrape_metrics(service):
    with closing(HTTPConnection(LOOPBACK_HOST, service.port, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        assert response.status == 200
        families = text_string_to_metric_families(response.read().decode())
    return [family for family in families if family.name.startswith("recibo_") and not family.name.endswith("_created")]


def get_metric(mesh, name, **labels):
    samples = (sample for family in scrape_metrics(mesh.get_replica("ledger")) for sample in family.samples)
    (metric_value,) = (sample.value for sample in samples if (sample.name, sample.labels) == (f"recibo_{name}", labels))
    return metric_value


def test_backlog_size_and_age_are_reported_until_a_worker_claims_the_calls(mesh, tag):
    def get_load():
        names = ("calls_waiting", "calls_running", "workers")
        return [get_metric(mesh, name, capability="pay-again") for name in names]

    assert get_load() == [0, 0, 0]
    mesh.target.enqueue_responses(tag, gate := Gate())
    execution_ids = [start_steps_flow(mesh, build_step("pay-again", tag)) for _ in range(3)]
    wait_until(lambda: get_load() == [3, 0, 0])
    age_sql = "select date_part('epoch', now() - min(queued_at)) from recibo.calls"
    age_before, scraped_age = (
        mesh.execute_sql(age_sql)[0][0],
        get_metric(mesh, "oldest_waiting_call_seconds", capability="pay-again"),
    )
    assert 0 < age_before <= scraped_age <= mesh.execute_sql(age_sql)[0][0]
    mesh.start("pay-again")
    wait_until(lambda: get_load() == [0, 1, 1])
    assert get_metric(mesh, "oldest_waiting_call_seconds", capability="pay-again") == 0
    gate.open()
    for execution_id in execution_ids:
        mesh.wait_for_output(execution_id)
    assert get_load() == [0, 0, 1]


def test_each_call_retry_and_failure_is_counted_once(mesh, tag):
    def get_counts():
        return [
            get_metric(mesh, "call_seconds_count", capability="work", state="completed"),
            get_metric(mesh, "call_seconds_count", capability="work", state="failed"),
            get_metric(mesh, "call_retries_total", capability="work"),
            get_metric(mesh, "attempt_failures_total", capability="work", category="handler_error"),
        ]

    assert get_counts() == [0, 0, 0, 0]
    mesh.target.enqueue_responses(tag, build_scripted_response("fail"), build_scripted_response("wait", seconds=0.1))
    mesh.target.enqueue_responses(f"{tag}/bad", *[build_scripted_response("fail")] * 3)
    completed_id, failed_id = (
        start_steps_flow(mesh, build_step("work", tag)),
        start_steps_flow(mesh, build_step("work", f"{tag}/bad")),
    )
    mesh.wait_for_output(completed_id)
    wait_for_failure(mesh, failed_id)
    wait_until(lambda: sum(get_counts()[:2]) == 2)
    assert get_counts() == [1, 1, 3, 4]
    (call,) = mesh.fetch_calls(completed_id)
    call_seconds = (call.history[-1].ended_at - call.opened_at).total_seconds()
    assert get_metric(mesh, "call_seconds_sum", capability="work", state="completed") == pytest.approx(
        call_seconds, abs=1e-4
    )

    mesh.client.retry(failed_id)
    mesh.wait_for_output(failed_id)
    wait_until(lambda: get_counts()[0] == 2)
    history = mesh.fetch_calls(failed_id)[0].history
    seconds_since_failure = (history[-1].ended_at - history[-2].ended_at).total_seconds()
    assert (
        0
        < get_metric(mesh, "call_seconds_sum", capability="work", state="completed") - call_seconds
        < seconds_since_failure
    )


def test_an_open_question_is_counted_and_its_expiry_is_not_a_worker_failure(mesh, tag):
    execution_id = start_steps_flow(mesh, build_step("pay", tag, approval=OFFICER_APPROVAL))
    (question,) = mesh.wait_for_questions(execution_id)
    assert get_metric(mesh, "questions_open") == 1
    mesh.execute_sql("update recibo.calls set due_at = now(), version = version + 1 where id = %s", question.id)
    assert wait_for_failure(mesh, execution_id).category == "expired"
    assert (
        get_metric(mesh, "questions_open")
        == get_metric(mesh, "call_seconds_count", capability="pay", state="failed")
        == 0
    )


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_an_effect_in_doubt_is_counted_until_it_is_resolved(mesh, tag, is_cancelled):
    def get_attention_counts():
        return get_metric(mesh, "calls_in_doubt", capability="pay"), get_metric(mesh, "executions_needing_attention")

    mesh.target.enqueue_responses(tag, build_scripted_response("fail"))
    execution_id = start_steps_flow(mesh, build_step("pay", tag))
    call = wait_for_matching_call(mesh, execution_id, state="in_doubt")
    if is_cancelled:
        mesh.client.cancel(execution_id)
    assert get_attention_counts() == (1, 1)
    mesh.client.resolve(call.id, "not_applied")
    assert get_attention_counts() == (0, 0)


def test_a_completed_execution_whose_effect_was_applied_twice_needs_attention(mesh, tag):
    mesh.target.enqueue_responses(tag, gate := Gate())
    execution_id = start_steps_flow(mesh, build_step("pay", tag))
    gate.wait_until_reached()
    # The ledger times the attempt out while the worker is still running it.
    overdue_assignment = "receipt = jsonb_set(receipt::jsonb, '{attempts,0,deadline}', '1'), due_at = now()"
    mesh.execute_sql(
        f"update recibo.calls set {overdue_assignment}, version = version + 1 where id like %s", f"{execution_id}%"
    )
    call = wait_for_matching_call(mesh, execution_id, state="in_doubt")
    mesh.client.resolve(call.id, "not_applied")
    mesh.wait_for_output(execution_id)
    gate.open()
    wait_until(lambda: mesh.client.call(call.id).alert)
    assert get_metric(mesh, "executions_needing_attention") == len(
        mesh.client.executions(status="needs_attention").items
    )
    assert get_metric(mesh, "executions_needing_attention") == 1


def test_a_scrape_without_postgresql_returns_503_instead_of_stale_values(mesh, postgres):
    name = mesh.postgres_url.rpartition("/")[2]
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(f"alter database {name} allow_connections false")
        connection.execute("select pg_terminate_backend(pid, 30000) from pg_stat_activity where datname = %s", (name,))
        try:
            assert fetch_probe_status(mesh.get_replica("ledger"), "/metrics") == 503
        finally:
            connection.execute(f"alter database {name} allow_connections true")
    wait_until(lambda: fetch_probe_status(mesh.get_replica("ledger"), "/metrics") == 200)


def test_runnable_executions_with_no_orchestrator_are_counted(mesh, tag):
    def get_orchestrator_and_runnable_counts():
        return get_metric(mesh, "orchestrators", flow="steps"), get_metric(mesh, "executions_runnable", flow="steps")

    wait_until(lambda: get_orchestrator_and_runnable_counts() == (1, 0))
    mesh.get_replica("orchestrator").stop_child()
    start_steps_flow(mesh, build_step("work", tag))
    wait_until(lambda: get_orchestrator_and_runnable_counts() == (0, 1))


def test_every_queried_metric_exists_and_every_metric_is_in_the_runbook(mesh, tag):
    mesh.start_stopped_replicas()
    mesh.target.enqueue_responses(tag, build_scripted_response("block", seconds=2.5, execute_first=True))
    start_steps_flow(mesh, build_step("work", tag))
    worker_families = wait_until(lambda: scrape_metrics(mesh.get_replica("work")))
    families = scrape_metrics(mesh.get_replica("ledger")) + scrape_metrics(mesh.get_replica("gateway"))
    families += worker_families + scrape_metrics(mesh.get_replica("api"))
    families_by_name = {family.name + suffix: family for family in families for suffix in SUFFIXES[family.type]}
    for query in QUERIES:
        names = re.findall(r"recibo_\w+", query)
        assert names
        assert set(names) <= families_by_name.keys()
        for name in names:
            assert families_by_name[name].type != "gauge" or re.search(rf"(max|absent)[\w (),]*\({name}", query), query
        labels = {label for name in names for sample in families_by_name[name].samples for label in sample.labels}
        grouping_labels = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        assert not labels or grouping_labels <= labels | {"namespace", "job"}, query
    documented = set(re.findall(r"^\| `(recibo_\w+)`", RUNBOOK, re.MULTILINE))
    assert documented == {family.name + SUFFIXES[family.type][0] for family in families}


def test_every_alert_has_its_entry_in_the_runbook():
    assert re.findall(r"^### (Recibo\w+)$", RUNBOOK, re.MULTILINE) == [rule["alert"] for rule in RULES]
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"docs/operations/runbook.md#{rule['alert'].lower()}"


def test_promtool_accepts_every_query_and_fires_each_alert(tmp_path):
    recording_rules = [
        {"record": f"query{index}", "expr": query.replace("$__rate_interval", "5m")}
        for index, query in enumerate(QUERIES)
    ]
    (queries_path := tmp_path / "queries.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "all", "rules": recording_rules}]})
    )
    cases_path = Path(__file__).with_name("alert_cases.yaml")
    assert [rule["alert"] for rule in RULES if rule["alert"] not in cases_path.read_text()] == []
    for arguments in (("check", "rules", ALERTS_PATH, queries_path), ("test", "rules", cases_path)):
        result = subprocess.run([provision_promtool(), *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
