"""Executions that were stored in each format are read in full and finish, with no effect repeated.

Release 0.1.0 wrote the format 1 dump on Python 3.11.
"""

import copy
import json
from types import SimpleNamespace

import httpx
import pytest

from tests.compatibility import v1_full, v2_full
from tests.compatibility.full_dumps import V1_DUMP, V2_DUMP
from tests.compatibility.receipts import NEWER_FIELD, add_newer_fields, find_objects
from tests.compatibility.v1_full import PENDING_TURNS, start_execution
from tests.support.audit.helpers import wait_until_appended
from tests.support.cluster import LONG_LEASE_ENV
from tests.support.effects.helpers import wait_for_matching_call
from tests.support.operations.helpers import run_postgres_tool, run_recibo, run_recibo_json
from tests.support.waiting import wait_until

EXPECTED_ERRORS = [
    ["CallFailed", "handler_error"],
    ["Rejected", "rejected"],
    ["Expired", "expired"],
    ["KeyConflict", "key_conflict"],
    ["Failure", "handler_error"],
    ["KeyError", None],
]
# The result of each execution that ends with the effect `TAG/last`.
EXPECTED_RESULTS = {
    **{tag: f"{tag}/call" for tag in ("delegation", "running-delegation", "effect", "queued-effect")},
    **{tag: f"{tag}/call" for tag in ("in-doubt", "lookup", "revived-child")},
    **dict.fromkeys(("signal", "signal/child", "signal/traced", "child", "subgraph-node"), "go"),
    **dict.fromkeys(("key-holder", "key-wait"), "shared-key"),
    **{tag: [f"{tag}/first", f"{tag}/parallel", "go"] for tag in ("task-in-node", "task-in-entrypoint")},
    "subgraph-call": ["first", "go"],
    "revived": "revived-child/call",
    "approval": "250.50",
    "question": "1.10",
    "interrupt": ["first", "second"],
    "timer": None,
    "encrypted": ["plaintext-marker", "go"],
    "repeated": [True, "repeated/same"],
    "governed": ["Echo: Hello", "go"],
    "errors": [*EXPECTED_ERRORS, "Done"],
}
SIGNALLED_TAGS = (
    *("signal", "signal/child", "signal/traced", "encrypted", "repeated", "governed", "errors"),
    *("subgraph-node", "subgraph-call", "task-in-node", "task-in-entrypoint"),
)


def select_stored_fields(actual, stored):
    """Return `actual` without the fields that responses have gained since `stored` was recorded."""
    if isinstance(actual, dict) and isinstance(stored, dict):
        return {key: select_stored_fields(value, stored[key]) for key, value in actual.items() if key in stored}
    if isinstance(actual, list) and isinstance(stored, list) and len(actual) == len(stored):
        return list(map(select_stored_fields, actual, stored, strict=True))
    return actual


def assert_executions_match(actual_executions, stored_executions):
    assert actual_executions.keys() == stored_executions.keys()
    for tag, stored in copy.deepcopy(stored_executions).items():
        # The text of an attention is generated on each read. The snapshot omits it except in a conversation's history.
        for turn in stored["conversation"]["history"]["items"]:
            if turn["attention"]:
                del turn["attention"]["message"], turn["attention"]["next_step"]
                turn["attention"].pop("actions", None)
        assert select_stored_fields(actual_executions[tag], stored) == stored, tag


def expire_stored_attempts(mesh):
    """A ledger expires no lease for `RECIBO_LEASE` after it starts. A short lease is safe while no worker runs."""
    ledger = mesh.start("ledger", env={"RECIBO_LEASE": "1"})
    wait_until(
        lambda: not mesh.execute_sql("select 1 from recibo.calls where state = 'running' and worker is not null")
    )
    ledger.stop()


def resume_executions(mesh, execution_ids):
    client = mesh.client
    for tag in SIGNALLED_TAGS:
        client.signal(execution_ids[tag], "go", "go")
    for tag, answer in (("question", "1.10"), ("interrupt", "second")):
        client.answer(mesh.wait_for_questions(execution_ids[tag])[0].id, answer)
    for tag in ("undo", "approved-undo"):
        client.cancel(execution_ids[tag])
    mesh.get_client_for("olga").approve(mesh.wait_for_questions(execution_ids["approval"])[0].id, revision=1)
    for approver in ("ana", "bo"):
        mesh.get_client_for(approver).approve(mesh.wait_for_questions(execution_ids["agent"])[0].id)
    for tag, job_tag in (("in-doubt", "in-doubt/call"), ("key-holder", "shared-key")):
        client.resolve(
            wait_for_matching_call(mesh, execution_ids[tag], state="in_doubt").id,
            "applied",
            output={"tag": job_tag, "serial": 0},
        )
    client.resolve(wait_for_matching_call(mesh, execution_ids["failed-undo"], name="pay-again").id, "not_applied")
    client.retry(execution_ids["third"])
    # The two recorded requests replay. The third is new, and identical to them.
    assert mesh.wait_for_status(execution_ids["repeated"], "needs_attention").attention.reason == "repeated"
    client.retry(execution_ids["repeated"], release=True)


@pytest.fixture(scope="class")
def restored(request, new_cluster):
    """Restore the test class's dump, read it while only the API runs, and then resume every execution."""
    suite = request.cls()
    dump = suite.dump
    env = LONG_LEASE_ENV | {"RECIBO_ENCRYPTION_KEYS": v1_full.ENCRYPTION_KEY}
    with new_cluster(v1_full.FLOWS, workers=suite.workers, env=env) as mesh:
        suite.prepare_workspace(mesh)
        run_postgres_tool("psql", "--quiet", "--set=ON_ERROR_STOP=1", mesh.postgres_url, input=dump.path.read_bytes())
        run_recibo_json(mesh, "restored", "--nothing-lost")
        extended_receipts = {}
        for call_id, receipt in mesh.execute_sql(
            "select id, receipt from recibo.calls where id like %s", f"{dump.execution_ids['approval']}%"
        ):
            extended_receipts[call_id] = extended = add_newer_fields(receipt)
            mesh.execute_sql("update recibo.calls set receipt = %s::json where id = %s", json.dumps(extended), call_id)
        mesh.start("api")
        executions = v1_full.read_executions(mesh.client)
        resources = suite.read_resources(mesh)
        # The external service still has the effect whose response was lost, so a lookup finds it.
        lost_call = wait_for_matching_call(mesh, dump.execution_ids["lookup"], name="pay-lookup")
        mesh.target.results[lost_call.idempotency_key] = {"tag": "lookup/call", "serial": 0}
        expire_stored_attempts(mesh)
        mesh.start("orchestrator", "ledger", *mesh.workers)
        suite.resume_executions(mesh)
        yield SimpleNamespace(
            mesh=mesh, executions=executions, resources=resources, extended_receipts=extended_receipts
        )


@pytest.fixture
def mesh(restored):
    return restored.mesh


class FullDumpSuite:
    """The tests that every format's dump passes. A subclass sets `dump`, and overrides what its format adds."""

    workers = v1_full.WORKERS
    additional_effect_tags = ()

    def prepare_workspace(self, mesh):
        v1_full.copy_handlers(mesh)

    def read_resources(self, mesh):
        return {}

    def resume_executions(self, mesh):
        resume_executions(mesh, self.dump.execution_ids)

    def test_the_api_reports_what_the_release_reported(self, restored):
        assert_executions_match(restored.executions, self.dump.snapshot["executions"])

    def test_a_stored_execution_belongs_to_its_requester(self, mesh):
        listed_ids = {execution.execution_id for execution in mesh.get_client_for("sam").executions(limit=1000).items}
        expected_tags = {tag for tag, execution in self.dump.executions.items() if execution["requested_by"] == "sam"}
        assert {
            tag for tag, execution in self.dump.executions.items() if execution["execution_id"] in listed_ids
        } == expected_tags

    def test_the_dump_has_every_kind_of_wait_and_several_requesters(self):
        calls = [
            call
            for stored in self.dump.snapshot["executions"].values()
            for call in stored["calls"]
            if not call["settled_at"]
        ]
        assert {(call["kind"], call["waits_for"] or call["state"]) for call in calls} >= {
            *(("delegation", wait) for wait in ("time", "running")),
            *(("effect", wait) for wait in ("worker", "approval", "key", "in_doubt")),
            ("question", "answer"),
            ("signal", "signal"),
            ("timer", "time"),
            ("child", "child"),
        }
        assert {execution["requested_by"] for execution in self.dump.executions.values()} >= {"root", "sam", "olga"}

    def test_the_encrypted_value_is_not_in_the_dump_as_plaintext(self):
        assert b"plaintext-marker".hex() not in self.dump.path.read_text()
        assert b"Echo: Hello".hex() in self.dump.path.read_text()

    def test_a_repeated_start_returns_the_stored_execution(self, mesh):
        for tag in ("signal", "vote-finished", "map-reduce-pending", "first"):
            execution = self.dump.executions[tag]
            assert (
                start_execution(mesh.get_client_for(execution["requested_by"]), execution["flow"], tag)
                == self.dump.execution_ids[tag]
            )

    @pytest.mark.parametrize("tag", EXPECTED_RESULTS)
    def test_a_waiting_execution_finishes(self, mesh, tag):
        assert self.dump.executions[tag]["status"] != "completed"
        assert mesh.wait_for_output(self.dump.execution_ids[tag])["result"] == EXPECTED_RESULTS[tag]

    @pytest.mark.parametrize("flow", PENDING_TURNS)
    def test_an_unfinished_plan_returns_what_the_release_returned_for_a_finished_one(self, mesh, flow):
        assert self.dump.executions[f"{flow}-pending"]["status"] in ("running", "waiting")
        output, expected = (
            mesh.wait_for_output(self.dump.execution_ids[f"{flow}-pending"])["output"],
            self.dump.executions[f"{flow}-finished"]["output"]["output"],
        )
        if flow == "map-reduce":
            assert [item["tag"] for item in output] == [item["tag"].replace("finished", "pending") for item in expected]
        else:
            assert select_stored_fields(output, expected) == expected

    def test_an_agent_continues_after_its_applied_tool_calls(self, mesh):
        messages = mesh.wait_for_output(self.dump.execution_ids["agent"])["messages"]
        tool_call_ids = [message["tool_call_id"] for message in messages if message["type"] == "tool"]
        assert (tool_call_ids, messages[-1]["content"]) == (["first", "parallel", "call", "last"], "Done.")

    def test_a_failed_chat_turn_is_retried_with_its_history_and_its_store_items(self, mesh):
        assert self.dump.executions["third"]["status"] == "failed"
        contents = [
            message["content"] for message in mesh.wait_for_output(self.dump.execution_ids["third"])["messages"]
        ]
        assert contents == ["first", "first", "second", "first,second", "third", "first,second,third"]

    def test_unknown_receipt_fields_survive_a_save_and_stay_out_of_responses(self, restored, mesh):
        mesh.wait_for_output(self.dump.execution_ids["approval"])
        for call_id, before in restored.extended_receipts.items():
            ((receipt,),) = mesh.execute_sql("select receipt from recibo.calls where id = %s", call_id)
            assert receipt["state"] == "completed"
            after = dict(find_objects(receipt))
            for path, stored in find_objects(before):
                assert after[path][NEWER_FIELD] == stored[NEWER_FIELD]
            response = httpx.get(
                f"{mesh.get_replica('api').url}/v1/calls/{call_id}", headers={"Authorization": "Bearer token-root"}
            )
            assert NEWER_FIELD not in response.raise_for_status().text

    def test_no_effect_or_delegation_is_repeated(self, mesh):
        undone_tags = ("undo", "failed-undo", "approved-undo")
        undone_ids = {self.dump.execution_ids[tag] for tag in undone_tags}
        for execution in mesh.client.executions(limit=1000).items:
            if execution.execution_id not in undone_ids and execution.status != "completed":
                mesh.wait_for_output(execution.execution_id)
        wait_until(lambda: all(mesh.client.execution(execution_id).undo == "done" for execution_id in undone_ids))

        applied = {tag: len(requests) for tag, requests in mesh.target.applied.items() if requests}
        first_calls = (
            "delegation",
            "running-delegation",
            "effect",
            "queued-effect",
            "approval",
            "agent",
            "revived-child",
        )
        expected = [f"{tag}/last" for tag in (*EXPECTED_RESULTS, "agent")] + [f"{tag}/call" for tag in first_calls]
        # An undo has the input of the effect that it compensates, and `repeated` performs its effect a third time.
        expected += [*(f"{tag}/undoable" for tag in undone_tags), "repeated/same"]
        expected += self.additional_effect_tags
        # An unfinished plan takes exactly the turns that the finished one took and that it had not taken yet.
        turns = {tag.replace("-finished/", "-pending/") for tag in self.dump.snapshot["applied"] if "-finished/" in tag}
        expected += turns - self.dump.snapshot["applied"].keys()
        assert applied == dict.fromkeys(expected, 1)
        assert self.dump.snapshot["applied"]["repeated/same"] == 2


class TestFormat1(FullDumpSuite):
    dump = V1_DUMP

    def test_a_stored_execution_has_no_tenant_and_a_stored_child_has_its_ancestors_flows(self, mesh):
        executions = {execution.execution_id: execution for execution in mesh.client.executions(limit=1000).items}
        assert {execution.tenant for execution in executions.values()} == {None}
        children = [execution for execution in executions.values() if execution.parent_id]
        assert children
        for child in children:
            parent = executions[child.parent_id]
            assert child.ancestor_flows == (*parent.ancestor_flows, parent.flow)


class TestFormat2(FullDumpSuite):
    dump = V2_DUMP
    workers = v2_full.WORKERS
    additional_effect_tags = (
        *(f"{tag}/last" for tag in ("blocks", "encrypted-blocks", "nested-call", "tenant", "thread")),
        "nested-call/call",
    )

    def prepare_workspace(self, mesh):
        v2_full.prepare_workspace(mesh)

    def read_resources(self, mesh):
        return v2_full.read_resources(mesh)

    def resume_executions(self, mesh):
        super().resume_executions(mesh)
        for tag in ("blocks", "encrypted-blocks"):
            mesh.client.signal(self.dump.execution_ids[tag], "go", "go")
        [approval] = mesh.wait_for_questions(self.dump.execution_ids["nested-call"])
        for approver in ("ana", "bo"):
            mesh.get_client_for(approver).approve(approval.id)
        with v2_full.create_tenant_client(mesh) as client:
            client.signal(self.get_tenant_execution_id(), "go", "go")
        with v2_full.create_sdk_client(mesh) as sdk:
            assistant_id = self.dump.snapshot["resources"]["assistant"]["assistant_id"]
            sdk.runs.create(v2_full.THREAD_ID, assistant_id, command={"resume": "yes"})

    def get_tenant_execution_id(self):
        return self.dump.snapshot["resources"]["tenant"]["tenant"]["execution"]["execution_id"]

    def test_the_api_reports_the_resources_that_the_release_reported(self, restored):
        stored = dict(self.dump.snapshot["resources"])
        assert all(stored.values())
        assert_executions_match(restored.resources["tenant"], stored.pop("tenant"))
        assert select_stored_fields(restored.resources, stored) == stored

    @pytest.mark.parametrize("tag", ["blocks", "encrypted-blocks"])
    def test_state_and_results_are_read_from_stored_payload_blocks(self, mesh, tag):
        execution_id = self.dump.execution_ids[tag]
        assert mesh.wait_for_output(execution_id)["result"] is True
        [(scope,)] = mesh.execute_sql("select recibo.compute_payload_scope(%s)", tag)
        assert f"\n{scope}\t" in self.dump.path.read_text()  # The scope is the first column of a block's row.

    def test_a_suspended_specialist_continues_after_its_nested_call_is_approved(self, mesh):
        assert mesh.wait_for_output(self.dump.execution_ids["nested-call"])["result"] == "nested-call/call"

    def test_a_tenant_keeps_its_execution_and_its_store_item(self, mesh):
        assert mesh.wait_for_output(self.get_tenant_execution_id())["result"] == ["acme", {"name": "acme"}]
        with v2_full.create_sdk_client(mesh) as sdk:
            assert sdk.store.search_items(["settings"])["items"] == []

    def test_an_interrupted_thread_resumes_with_its_assistant_and_reads_the_store(self, mesh):
        assert self.dump.snapshot["resources"]["thread"]["status"] == "interrupted"
        with v2_full.create_sdk_client(mesh) as sdk:
            wait_until(lambda: sdk.threads.get(v2_full.THREAD_ID)["status"] == "idle")
            messages = sdk.threads.get_state(v2_full.THREAD_ID)["values"]["messages"]
        assert [message["content"] for message in messages] == ["Pay.", "Hello yes pt"]

    def test_a_stored_cron_fires_with_its_input_and_context(self, mesh):
        with v2_full.create_sdk_client(mesh) as sdk:
            sdk.crons.update(self.dump.snapshot["resources"]["crons"][0]["cron_id"], enabled=True)
        mesh.execute_sql("update recibo.crons set next_at = now()")
        [execution] = wait_until(lambda: mesh.client.executions(flow="scheduled").items)
        assert mesh.wait_for_output(execution.execution_id)["result"] == "Hello cron"

    def test_a_stored_legal_hold_prevents_erasure(self, mesh):
        mesh.client.erase({"tag": "approved"})
        assert mesh.client.execution(self.dump.execution_ids["approved"]).status == "completed"

    def test_the_audit_log_verifies_and_extends_the_stored_tree_head(self, mesh, tmp_path):
        mesh.wait_for_output(self.dump.execution_ids["nested-call"])
        wait_until_appended(mesh)
        evidence_path = tmp_path / "evidence.jsonl"
        evidence_path.write_text("".join(f"{json.dumps(item)}\n" for item in self.dump.snapshot["evidence"]))
        result = run_recibo(mesh, "audit", "verify", "--heads", str(evidence_path))
        assert result.returncode == 0, result.stdout + result.stderr
