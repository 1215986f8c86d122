"""Tenants share no id, key or stored state, and a grant for a flow covers that flow's executions and their children."""

import pytest

from recibo import Client, Selection
from recibo_contracts.errors import SetupError
from recibo_contracts.tenants import qualify_conversation_id
from tests.support.api.helpers import assert_problem_response, build_auth_headers, iterate_pages
from tests.support.api.targets import start_target
from tests.support.waiting import wait_until

# Three starters that are all named `sam`.
STARTERS_BY_TENANT = {"acme": "tenant-requester", "globex": "namesake-of-other-tenant", None: "sam"}


@pytest.fixture
def clients(mesh):
    return {tenant: mesh.get_client_for(kind) for tenant, kind in STARTERS_BY_TENANT.items()}


def test_a_conversation_id_and_an_idempotency_key_are_unique_within_a_tenant(mesh, clients, tag):
    def start_turn(tenant, input, key):
        return clients[tenant].start("echo", input, conversation_id=tag, key=key, wait=30)

    first_turns = {tenant: start_turn(tenant, {"value": str(tenant)}, tag) for tenant in clients}
    for tenant, turn in first_turns.items():
        assert (turn.tenant, turn.conversation_id) == (tenant, tag)
        assert start_turn(tenant, {"value": str(tenant)}, tag).execution_id == turn.execution_id
        assert start_turn(tenant, {"tag": "second"}, None).output == {"tag": "second", "value": str(tenant)}
        conversation = clients[tenant].conversation(tag)
        assert (conversation.conversation_id, conversation.state["value"]) == (tag, str(tenant))
        assert len(conversation.history.items) == len(clients[tenant].executions(conversation_id=tag).items) == 2


def test_an_execution_without_a_conversation_id_can_be_continued(clients):
    first_turn = clients["acme"].start("echo", {"value": 1}, wait=30)
    assert first_turn.conversation_id == first_turn.execution_id
    assert clients["acme"].run("echo", {"tag": "x"}, conversation_id=first_turn.conversation_id) == {
        "tag": "x",
        "value": 1,
    }


def test_a_stored_conversation_id_cannot_be_named_without_its_tenant(api, tag):
    body = {"input": {}, "conversation_id": qualify_conversation_id("acme", tag)}
    response = api.post("/flows/echo/executions", json=body, headers=build_auth_headers("root"))
    assert "reserved prefix" in assert_problem_response(response, 422)


def test_a_business_key_is_unique_within_a_tenant(mesh, clients, tag):
    executions = [client.start("pays", {"tag": tag}, wait=30) for client in [*clients.values()] * 2]
    serials = [execution.output["value"] for execution in executions]
    assert len(set(serials)) == 3 and serials[:3] == serials[3:]
    assert len({mesh.fetch_calls(execution.execution_id)[0].idempotency_key for execution in executions}) == 3


def test_a_fork_stays_in_its_tenant_and_reuses_its_effects(mesh, clients, tag):
    source = clients["acme"].start("pays", {"tag": tag}, wait=30)
    checkpoint = next(item for item in mesh.client.checkpoints(source.execution_id).items if item.next == ("node",))
    fork = mesh.client.fork(source.execution_id, checkpoint.id, wait=30)
    assert (fork.tenant, fork.status, fork.output) == ("acme", "completed", source.output)
    assert clients["acme"].conversation(fork.conversation_id).state == source.output


def test_a_worker_gets_a_conversation_id_that_is_unique_among_tenants(api, mesh, tag):
    for kind in STARTERS_BY_TENANT.values():
        body = {"input": {"tag": tag}, "conversation_id": tag}
        api.post("/capabilities/work/calls", json=body, headers=build_auth_headers(kind) | {"Prefer": "wait=30"})
    conversation_ids = [request.conversation for request in mesh.target.list_handler_requests(tag)]
    assert conversation_ids == [f"recibo-tenant:acme:{tag}", f"recibo-tenant:globex:{tag}", tag]


def test_the_store_is_separate_for_each_tenant(clients, tag):
    for is_second_run in (False, True):
        for tenant, client in clients.items():
            assert client.run("remembers", {"tag": tag, "value": str(tenant)})["value"] == {
                "earlier": str(tenant) if is_second_run else None,
                "items": [["notes", tag, str(tenant)]],
                "matches": int(tenant == "acme"),
                "namespaces": [["notes"]],
                "by_suffix": [],
            }


def test_erasure_removes_only_the_tenants_executions_and_items(mesh, clients, tag):
    ids = {
        tenant: client.start("remembers", {"tag": tag, "value": tag}, labels={"customer": tag}, wait=30).execution_id
        for tenant, client in clients.items()
    }
    # The items then have no stored writer, as after retention.
    mesh.execute_sql(
        "update recibo.item_writers set conversation_id = conversation_id || '-removed' "
        "where labels ->> 'customer' = %s",
        tag,
    )
    with Client(mesh.get_replica("api").url, "token-root", tenant="acme") as client:
        wait_until(
            lambda: (
                [(item.execution_id, item.refused) for item in client.erase({"customer": tag})] == [(ids["acme"], None)]
            )
        )
    assert {item.tenant for item in mesh.client.executions(labels={"customer": tag}).items} == {"globex", None}
    assert mesh.execute_sql("select count(*) from recibo.labels where execution_id = %s", ids["acme"]) == [(0,)]
    prefixes = mesh.execute_sql("select prefix from store where value ->> 'text' = %s order by 1", tag)
    assert prefixes == [(f"notes.{tag}",), (f"recibo-tenant:globex.notes.{tag}",)]


def test_a_list_and_a_flows_count_include_only_the_tenants_executions(mesh, api):
    def count_unfinished(kind):
        flows = mesh.get_client_for(kind).flows().items
        return sum(version.unfinished for flow in flows for version in flow.versions if flow.name == "waits")

    count_before = count_unfinished("root-of-other-tenant")
    target = start_target(mesh, "namesake-of-other-tenant")
    start_target(mesh, "tenant-requester")
    assert count_unfinished("root-of-other-tenant") == count_before + 1
    executions = mesh.get_client_for("root-of-other-tenant").executions().items
    assert executions[0].execution_id == target.execution and {item.tenant for item in executions} == {"globex"}
    assert mesh.client.executions(tenant="globex").items == executions
    assert mesh.get_client_for("root-of-other-tenant").executions(tenant="acme").items == []


def test_a_bulk_move_selects_only_the_executions_in_the_operators_scope(mesh, clients, tag):
    execution_id = clients["acme"].start("echo", {}, labels={"order": tag}, wait=30).execution_id
    mesh.execute_sql("update recibo.executions set fingerprint = 'earlier' where id = %s", execution_id)
    selection = Selection(status="completed", labels={"order": tag})
    for kind, expected_ids in (
        ("root-of-other-tenant", []),
        ("flow-operator", []),
        ("tenant-operator", [execution_id]),
    ):
        assert [item.execution_id for item in mesh.get_client_for(kind).move_many(selection)] == expected_ids


def test_a_schedule_belongs_to_its_tenant(mesh):
    assert [item.name for item in mesh.get_client_for("tenant-viewer").schedules().items] == ["yearly"]
    for kind in ("root-of-other-tenant", "staff-of-other-flow"):
        assert mesh.get_client_for(kind).schedules().items == []
    mesh.execute_sql("update recibo.schedules set next_at = now()")
    (execution,) = wait_until(
        lambda: mesh.get_client_for("tenant-viewer").executions(labels={"schedule": "yearly"}).items
    )
    assert execution.tenant == "acme"


@pytest.mark.parametrize(
    ("kind", "tenant", "status"),
    [
        *((kind, "acme", 200) for kind in ("viewer", "operator", "bot", "tenant-requester")),
        *((kind, "acme", 403) for kind in ("sam", "echo-bot", "root-of-other-tenant")),
        *(("root", tenant, 422) for tenant in ("", "a:b")),
    ],
)
def test_the_tenant_header_never_gives_more_access(api, kind, tenant, status):
    response = api.get("/me", headers=build_auth_headers(kind) | {"Recibo-Tenant": tenant})
    assert (response.status_code, response.json().get("tenant")) == (status, tenant if status == 200 else None)


def test_an_empty_tenant_variable_is_rejected(mesh, monkeypatch):
    monkeypatch.setenv("RECIBO_TENANT", "")
    with pytest.raises(SetupError, match="RECIBO_TENANT"):
        Client(mesh.get_replica("api").url, "token-root")


def test_a_grant_for_a_flow_lists_its_executions_and_their_children(mesh, api, clients):
    expected_ids = []
    for client in clients.values():
        parent_id = client.start("parent", {}, wait=30).execution_id
        (child,) = client.executions(parent_id=parent_id).items
        assert (child.tenant, child.ancestor_flows) == (client.execution(parent_id).tenant, ("parent",))
        expected_ids += (parent_id, child.execution_id)
        client.start("echo", {}, wait=30)
    api.headers.update(build_auth_headers("parent-viewer"))
    executions = [execution for page in iterate_pages(api, "/executions", limit=2) for execution in page]
    del api.headers["Authorization"]
    assert [execution["execution_id"] for execution in executions] == expected_ids[::-1]
    assert [flow.name for flow in mesh.get_client_for("parent-viewer").flows().items] == ["parent"]


def test_an_approval_role_for_a_flow_covers_its_children(mesh, clients):
    start_target(mesh)
    parent_id = clients["acme"].start("supervisor", {"tag": "x"}).execution_id
    officer = mesh.get_client_for("parent-officer")
    (approval,) = wait_until(lambda: officer.questions().items)
    assert (approval.flow, approval.ancestor_flows, approval.tenant) == ("waits", ("supervisor",), "acme")
    officer.approve(approval.id)
    assert officer.call(approval.id, wait=30).state == "completed"
    mesh.client.cancel_many(Selection(parent_id=parent_id))


def test_an_integration_for_a_flow_names_a_user_only_in_that_flow(mesh, api):
    def start_as_user(flow):
        body = {"input": {"tag": "x"}, "on_behalf_of": "zoe"}
        return api.post(f"/flows/{flow}/executions", json=body, headers=build_auth_headers("echo-bot")).status_code

    assert (start_as_user("echo"), start_as_user("waits")) == (201, 403)
    path = f"/executions/{start_target(mesh).execution}/signals/go"
    assert api.post(path, json={"on_behalf_of": "sam"}, headers=build_auth_headers("echo-bot")).status_code == 404


@pytest.mark.parametrize(
    ("kind", "flow", "priority", "status"),
    [
        *(("sam", "flows/echo/executions", priority, 201) for priority in (-1, 0)),
        ("sam", "flows/echo/executions", 1, 403),
        ("sam", "capabilities/work/calls", 1, 403),
        ("echo-bot", "flows/parent/executions", 1, 403),
        *((kind, "flows/echo/executions", 1, 201) for kind in ("olga", "bot", "echo-bot", "staff-of-other-flow")),
    ],
)
def test_only_an_operator_or_an_integration_raises_a_priority(api, kind, flow, priority, status):
    body = {"input": {"tag": "x"}, "priority": priority}
    assert api.post(f"/{flow}", json=body, headers=build_auth_headers(kind)).status_code == status


@pytest.mark.parametrize("name", ["schedule", "scheduled_for", "a2a.message", "recibo.run"])
def test_nobody_sets_a_reserved_label(mesh, api, name):
    for path in ("/flows/echo/executions", "/flows/echo/stream", "/capabilities/work/calls"):
        response = api.post(path, json={"input": {}, "labels": {name: "x"}}, headers=build_auth_headers("root"))
        assert f"'{name}' is reserved" in assert_problem_response(response, 422)
    assert f"'{name}' is reserved" in mesh.client.start("supervisor", {"value": {name: "x"}}, wait=30).error.message


def test_a_subgraphs_own_thread_is_separate_for_each_tenant(clients, tag):
    for tenant, client in clients.items():
        assert client.run("shares-thread", {"tag": tag, "value": {"tag": "first"}})["value"][1] == {"tag": "first"}
        client.run("shares-thread", {"tag": tag, "value": {"value": str(tenant)}})
    for tenant, client in clients.items():
        output = client.run("shares-thread", {"tag": tag, "value": {"tag": "last"}})
        assert output["value"] == [tenant, {"tag": "last", "value": str(tenant)}]
