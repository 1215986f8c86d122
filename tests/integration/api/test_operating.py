"""The selections and summaries for operators, through the client and the CLI. No worker serves the effect `pay`."""

from pathlib import Path

import pytest

from recibo import Client, Selection
from recibo.errors import ApiError
from tests.support.api import fixtures
from tests.support.cli.in_process_cli import InProcessCli
from tests.support.cluster import CORE_SERVICES, LONG_LEASE_ENV
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def mesh(new_cluster):
    with new_cluster(Path(fixtures.__file__).with_name("flows.py"), env=LONG_LEASE_ENV) as cluster:
        cluster.start(*CORE_SERVICES, "work")
        yield cluster


@pytest.fixture
def cli(mesh):
    return InProcessCli.for_cluster(mesh)


def list_ids(items):
    return [item.execution_id for item in items]


def start_waiting(mesh, flow, tag, principal="root"):
    execution_id = mesh.get_client_for(principal).start(flow, {"tag": tag}, labels={"tag": tag}).execution_id
    wait_until(lambda: mesh.fetch_calls(execution_id))
    return execution_id


def test_executions_that_wait_for_a_capability_are_listed_with_the_reason(mesh, cli, tag):
    own_id = start_waiting(mesh, "pays", tag, "sam")
    expected_ids = [*reversed([start_waiting(mesh, "pays", tag) for _ in range(3)]), own_id]
    signal_id = start_waiting(mesh, "listens", tag)

    filters = {"waiting_for": "pay", "labels": {"tag": tag}, "limit": 2}
    first_page = mesh.client.executions(**filters)
    second_page = mesh.client.executions(**filters, cursor=first_page.next)
    assert (list_ids(first_page.items + second_page.items), second_page.next) == (expected_ids, None)
    assert [(wait.name, wait.reason) for wait in first_page.items[0].waits] == [("pay", "no_workers")]
    assert [wait.reason for wait in mesh.client.executions(ids=[signal_id]).items[0].waits] == ["signal"]
    assert mesh.client.executions(waiting_for="go").items == []
    own_page = mesh.get_client_for("sam").executions(waiting_for="pay", limit=1)
    assert (list_ids(own_page.items), own_page.next) == ([own_id], None)
    assert cli("ls", "--waiting-for", "pay", "--label", f"tag={tag}").stdout.count("pay: no_workers") == 4

    cli("cancel", "--waiting-for", "pay", "--label", f"tag={tag}")
    assert list_ids(mesh.client.executions(status="cancelled", labels={"tag": tag}).items) == expected_ids


def test_a_bulk_action_applies_only_to_the_listed_ids_and_a_dry_run_to_none(mesh, cli, tag):
    first_id, second_id, other_id = (start_waiting(mesh, "listens", tag) for _ in range(3))
    by_label = Selection(labels={"tag": tag})
    assert list_ids(mesh.client.cancel_many(by_label, dry_run=True)) == [other_id, second_id, first_id]
    assert cli("cancel", "--id", first_id, "--dry-run").stdout == "Would cancel 1 execution.\n"
    assert "needs filters" in cli("cancel", first_id, "--dry-run", code=2).stderr
    assert cli("cancel", "--id", first_id, "--id", second_id).stdout == "Cancelled 2 executions.\n"
    assert list_ids(mesh.client.cancel_many(by_label, dry_run=True)) == [other_id]


def test_an_empty_list_of_ids_does_not_widen_a_selection(mesh, api, tag):
    start_waiting(mesh, "listens", tag)
    assert api.post("bulk/cancel", json={"where": {"ids": [], "flow": "listens"}}).status_code == 422
    assert mesh.client.executions(ids=[]).items == []


def test_a_short_id_finds_an_execution_in_the_callers_scope(mesh, cli, tag):
    execution_id = mesh.start_flow("echo", tag=tag)
    assert list_ids(mesh.client.executions(short_id=execution_id[-8:]).items) == [execution_id]
    assert execution_id in cli("ls", "--id", f"…{execution_id[-8:]}").stdout
    assert mesh.get_client_for("sam").executions(short_id=execution_id[-8:]).items == []
    with pytest.raises(ApiError, match="short_id"):
        mesh.client.executions(short_id="%")


def test_each_conversation_is_listed_once_with_its_latest_visible_execution(mesh, cli, tag):
    def run_turn(client, conversation_id):
        return client.start("echo", {"tag": tag}, conversation_id=conversation_id, wait=60).execution_id

    with Client(mesh.client.url, "token-root", tenant="acme") as tenant_client:
        own_id = run_turn(mesh.get_client_for("sam"), tag)
        tenant_id, latest_id = run_turn(tenant_client, tag), run_turn(mesh.client, tag)
        for client in (mesh.client, tenant_client):
            run_turn(client, None)
        assert list_ids(tenant_client.list_conversations().items) == [tenant_id]
    first_page = mesh.client.list_conversations(limit=1)
    second_page = mesh.client.list_conversations(limit=1, cursor=first_page.next)
    assert (list_ids(first_page.items + second_page.items), second_page.next) == ([latest_id, tenant_id], None)
    assert list_ids(mesh.get_client_for("sam").list_conversations().items) == [own_id]
    assert mesh.client.list_conversations(flow="chat").items == []
    assert cli("conversations", "--tenant", "acme").stdout.splitlines()[1].split()[:4] == [
        tag,
        "acme",
        "echo",
        tenant_id,
    ]


def test_calls_are_filtered_by_kind(mesh, cli, tag):
    effect_execution_id = start_waiting(mesh, "pays", tag)
    start_waiting(mesh, "listens", tag)
    calls = cli.run_json("calls", "--effects", "--label", f"tag={tag}")["items"]
    assert [call["execution_id"] for call in calls] == [effect_execution_id]


def test_the_history_keeps_an_outage_that_is_shorter_than_its_period(mesh, cli):
    def list_outages():
        return [
            period
            for period in mesh.client.get_capability_history("pay", minutes=10_080).periods
            if period.min_workers == 0
        ]

    wait_until(list_outages)
    assert "outage" in cli("capabilities", "pay").stdout
    assert cli("capabilities").stdout.count("\n") == 3
    # Later samples of the same minutes find two workers.
    mesh.execute_sql(
        "insert into recibo.history select name, minute, 'workers', 2 from recibo.history "
        "where name = 'pay' and measure = 'min_workers'"
    )
    assert list_outages()[0].workers == 2
    assert mesh.client.get_capability_history("pay").periods[0].min_workers is None
