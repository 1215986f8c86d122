"""One deploy on real processes with encrypted storage, while executions are parked on the old release."""

import base64
import copy
from types import SimpleNamespace

import pytest

from recibo.errors import ApiError
from tests.e2e.graph_versions.support import RELEASES_PATH, get_finding_details, run_doctor
from tests.support.cli.subprocess_cli import create_cluster_cli, parse_suggested_command
from tests.support.cluster import CORE_SERVICES, LONG_LEASE_ENV, build_worker_entry
from tests.support.waiting import wait_until

WORKERS = {
    "pay": build_worker_entry("pay"),
    "pay-approved": build_worker_entry("pay-approved"),
    "review": ("specialists", {"handler": "flows:handle_review"}),
    "post": ("effects", {"handler": "flows:handle_post"}),
}
REJECTION_REASONS = {
    "renamed": "its pending node 'wait' is not in that graph",
    "rejoined": "the joins into its pending node 'wait' have changed",
    "join-on-ancestor": "'last' would wait for 'a', which has already run",
    "join-on-sibling": "'last' would wait for 'a', which has already run",
    "partial-join": "its pending node 'last' is not in that graph",
    "pending-send": "its pending node 'wait' is not in that graph",
    "nested": "its pending node 'inner' has another subgraph",
}
EXPECTED_LOGS_AFTER_MOVE = {
    "partial-join-compatible": ["a", "b", "wait", "last", "new"],
    "pending-send-compatible": ["a", "wait", "last", "new"],
}


@pytest.fixture(scope="module")
def deploy(new_cluster):
    env = LONG_LEASE_ENV | {"RECIBO_ENCRYPTION_KEYS": base64.b64encode(bytes(32)).decode()}
    with new_cluster(RELEASES_PATH, workers=WORKERS, env=env) as cluster:
        cluster.workspace["sinks"] = {"pager": {"handler": "flows:fail_notification", "events": ["question.opened"]}}
        cluster.save_workspace()
        cluster.start(*CORE_SERVICES, "pay-approved", "review", "post")
        deploy = SimpleNamespace(cluster=cluster, execution_ids=park_executions_on_old_release(cluster))
        wait_until(lambda: cluster.client.sinks().items[0].error)
        deploy.incompatible_findings, deploy.findings_without_imports = check_incompatible_release(cluster)
        for flow in (*REJECTION_REASONS, *EXPECTED_LOGS_AFTER_MOVE, "drains", "side-by-side", "approved"):
            cluster.workspace["flows"][flow]["version"] = "2"
        cluster.workspace["flows"]["drains"]["draining"] = {"1": "flows:first_version"}
        cluster.save_workspace()
        deploy.findings = run_doctor(cluster, "new")
        for name in ("review", "post"):
            cluster.get_replica(name).stop()
        cluster.start("review", "post", env={"RELEASE": "new"})
        cluster.start("orchestrator", env={"RELEASE": "new"})
        deploy.side_by_side_results = run_side_by_side(cluster, deploy.execution_ids["side-by-side"])
        cluster.get_replica("orchestrator").stop()
        yield deploy


def park_executions_on_old_release(cluster):
    execution_ids = {flow: cluster.start_flow(flow, tag=flow) for flow in cluster.workspace["flows"]}
    execution_ids["contracts-posted"] = cluster.start_flow("contracts", tag="posted")
    for name in ("contracts-posted", "undoable"):
        cluster.get_client_for("ana").approve(cluster.wait_for_questions(execution_ids[name])[0].id)
        wait_until(lambda name=name: cluster.fetch_calls(execution_ids[name])[-1].kind == "signal")
    cluster.wait_for_questions(execution_ids["contracts"])
    for execution_id in execution_ids.values():
        cluster.wait_until_parked(execution_id)
    return execution_ids


def check_incompatible_release(cluster):
    workspace = copy.deepcopy(cluster.workspace)
    del cluster.workspace["flows"]["drains"], cluster.workspace["effects"]["pay"]
    del cluster.workspace["effects"]["pay-approved"]
    cluster.workspace["schedules"] = {"nightly": {"flow": "modelled", "cron": "0 0 * * *", "input": {"tag": "text"}}}
    cluster.save_workspace()
    findings = run_doctor(cluster, "incompatible"), run_doctor(cluster, "incompatible", "--no-imports")
    cluster.workspace = workspace
    return findings


def run_side_by_side(cluster, old_id):
    def signal_and_wait(execution_id):
        cluster.client.signal(execution_id, "go")
        return cluster.wait_for_status(execution_id, "completed")

    new_ids = [cluster.start_flow("side-by-side") for _ in range(8)]
    return signal_and_wait(old_id), [signal_and_wait(execution_id) for execution_id in new_ids]


def test_the_old_orchestrator_finishes_its_executions_and_the_new_orchestrator_gets_new_ones(deploy):
    old_execution, new_executions = deploy.side_by_side_results
    assert (old_execution.version, old_execution.output["log"]) == ("1", ["wait", "old"])
    assert {(execution.version, *execution.output["log"]) for execution in new_executions} == {("2", "wait", "new")}


def test_a_draining_graph_finishes_its_executions_and_gets_no_new_ones(deploy):
    cluster, old_id = deploy.cluster, deploy.execution_ids["drains"]
    assert get_finding_details(deploy.findings, old_id) == ""
    cluster.wait_until_parked(new_id := cluster.start_flow("drains"))
    rows = [
        columns
        for columns in map(str.split, create_cluster_cli(cluster)("flows").stdout.splitlines())
        if columns[0] == "drains"
    ]
    assert sorted((columns[1], columns[3], columns[5]) for columns in rows) == [
        ("1", "draining", "1"),
        ("2", "current", "1"),
    ]
    for execution_id, last_node in ((old_id, "old"), (new_id, "new")):
        cluster.client.signal(execution_id, "go")
        assert cluster.wait_for_output(execution_id)["log"] == ["wait", last_node]


@pytest.mark.parametrize("flow", REJECTION_REASONS)
def test_a_move_that_would_lose_work_is_rejected_as_doctor_predicted(deploy, flow):
    cluster, execution_id = deploy.cluster, deploy.execution_ids[flow]
    assert f"could move 0. It would reject 1, such as {execution_id}: {REJECTION_REASONS[flow]}" in get_finding_details(
        deploy.findings, execution_id
    )
    with pytest.raises(ApiError, match=REJECTION_REASONS[flow]):
        cluster.client.move(execution_id)
    execution = cluster.wait_for_status(execution_id, "needs_attention")
    assert (execution.version, execution.attention.reason) == ("1", "no_host")


@pytest.mark.parametrize("flow", EXPECTED_LOGS_AFTER_MOVE)
def test_a_move_preserves_a_partial_join_and_a_pending_send(deploy, flow):
    cluster, execution_id = deploy.cluster, deploy.execution_ids[flow]
    assert get_finding_details(deploy.findings, execution_id).endswith("could move 1.")
    assert cluster.client.move(execution_id).version == "2"
    cluster.client.signal(execution_id, "go")
    assert cluster.wait_for_output(execution_id)["log"] == EXPECTED_LOGS_AFTER_MOVE[flow]


def test_an_open_approval_survives_a_move_and_its_effect_is_applied_once(deploy):
    cluster, execution_id, recibo = deploy.cluster, deploy.execution_ids["approved"], create_cluster_cli(deploy.cluster)
    (question,) = cluster.wait_for_questions(execution_id)
    cluster.wait_for_status(execution_id, "needs_attention")
    assert (
        "is on version 2" in recibo(*parse_suggested_command(recibo("show", execution_id).stdout, "recibo move")).stdout
    )
    cluster.get_client_for("ana").approve(question.id)
    assert cluster.wait_for_output(execution_id)["log"] == ["paid", "new"]
    assert [call.id for call in cluster.fetch_calls(execution_id)] == [question.id]
    assert len(cluster.target.list_handler_requests("approved")) == 1
    assert "moved to version 2 by root" in recibo("show", execution_id).stdout


@pytest.mark.parametrize("name", ["contracts", "contracts-posted"])
def test_adding_optional_fields_is_compatible_even_when_a_model_forbids_extra_fields(deploy, name):
    cluster, execution_id = deploy.cluster, deploy.execution_ids[name]
    assert get_finding_details(deploy.findings, execution_id) == ""
    for question in cluster.client.questions(execution_id=execution_id).items:
        cluster.get_client_for("ana").approve(question.id)
    cluster.client.signal(execution_id, "go")
    assert cluster.wait_for_output(execution_id)["value"]["memo"] == "new"
    assert [(call.name, call.attempts) for call in cluster.fetch_calls(execution_id)] == [
        ("review", 1),
        ("post", 1),
        ("go", 0),
    ]


def test_doctor_names_only_the_executions_whose_graph_would_be_lost(deploy):
    reported_ids = {execution_id for finding in deploy.findings for execution_id in finding["executions"]}
    assert reported_ids == {
        deploy.execution_ids[flow]
        for flow in (*REJECTION_REASONS, *EXPECTED_LOGS_AFTER_MOVE, "side-by-side", "approved")
    }


@pytest.mark.parametrize(
    ("name", "expected_detail"),
    [
        ("drains", "The flow 'drains' is missing from the workspace: 1 execution"),
        ("approved", "The effect 'pay-approved' is missing from the workspace"),
        ("undoable", "The undo 'pay' is missing from the workspace"),
        ("contracts", "A stored input for the effect 'post' no longer matches its type"),
        ("contracts", "A recorded result of 'review' no longer matches its type: 2 executions"),
        ("contracts-posted", "The output of 'post' is not valid: memo"),
        ("stores-model", "flows.Retired"),
        ("stores-model-in-subgraph", "flows.Retired"),
        ("records", "A recorded result of 'recorded' no longer matches its type"),
        ("modelled", "It lacks the field 'memo'"),
        ("modelled", "The input that 'modelled' started with no longer matches its type"),
    ],
)
def test_doctor_reports_the_executions_that_an_incompatible_release_would_break(deploy, name, expected_detail):
    assert expected_detail in get_finding_details(deploy.incompatible_findings, deploy.execution_ids[name])


def test_doctor_without_imports_reports_every_removed_flow_and_capability(deploy):
    reported_ids = {
        execution_id for finding in deploy.findings_without_imports for execution_id in finding["executions"]
    }
    assert reported_ids == {deploy.execution_ids[flow] for flow in ("drains", "approved", "undoable")}


def test_doctor_reports_a_failing_sink_and_an_invalid_schedule_input(deploy):
    findings = {finding["check"]: (finding["verdict"], finding["detail"]) for finding in deploy.incompatible_findings}
    assert findings["sinks"][0] == "warning"
    assert all(fragment in findings["sinks"][1] for fragment in ("'pager' hasn't received: 4", "the pager is off"))
    assert findings["schedules"][0] == "failed"
    assert all(fragment in findings["schedules"][1] for fragment in ("'nightly'", "tag"))
