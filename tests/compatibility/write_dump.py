"""Writes a database dump for the compatibility tests, with the version of Recibo that is installed.

    python -m tests.compatibility.write_dump NAME

`NAME.sql` is the dump. `NAME.json` has what the API reported about it, and the effects that the target had counted.
An existing dump is never overwritten: to write the dump of an unreleased format again, delete `NAME.sql` first.
"""

import argparse
import json
import tempfile
from pathlib import Path

import httpx

from recibo_cli.dev_server.infrastructure.postgres import Postgres
from recibo_cli.dev_server.infrastructure.servers import Nats
from tests.compatibility import v1_full, v2_full
from tests.compatibility.v1_full import PENDING_TURNS, start_execution
from tests.support.audit.helpers import wait_until_appended
from tests.support.cluster import CORE_SERVICES, LONG_LEASE_ENV, Cluster
from tests.support.effects.helpers import wait_for_matching_call
from tests.support.fake_external_service import Gate, build_scripted_response
from tests.support.operations.helpers import replace_replicas, run_postgres_tool
from tests.support.waiting import wait_until

DEFERRALS = [build_scripted_response("wait", seconds=10)] * 100
REQUESTERS = ("root", "sam", "olga")


class DumpWriter:
    def __init__(self, mesh):
        self.mesh = mesh
        self.target = mesh.target
        self.execution_count = 0
        self.approved_call_id = None

    def start(self, tag, flow="calls", requester=None):
        self.execution_count += 1
        requester = requester or REQUESTERS[self.execution_count % len(REQUESTERS)]
        return start_execution(self.mesh.get_client_for(requester), flow, tag)

    def start_and_wait_for_call(self, tag, flow="calls", requester=None, **call_fields):
        execution_id = self.start(tag, flow, requester)
        return wait_for_matching_call(self.mesh, execution_id, **call_fields)

    def store_encrypted_executions(self):
        for tag, flow in (("encrypted", "calls"), ("encrypted-blocks", "blocks")):
            self.mesh.wait_until_parked(self.start_and_wait_for_call(tag, flow, waits_for="signal").execution_id)
        self.mesh.env["RECIBO_ENCRYPTION_KEYS"] = f"none,{v1_full.ENCRYPTION_KEY}"
        replace_replicas(self.mesh, *CORE_SERVICES)
        self.mesh._clients.clear()  # The new API listens on another port.

    def store_plans(self):
        for flow, turn in PENDING_TURNS.items():
            self.mesh.wait_for_output(self.start(f"{flow}-finished", flow))
            self.target.enqueue_responses(f"{flow}-pending/{turn}", *DEFERRALS)
            self.start(f"{flow}-pending", flow)
            wait_until(lambda tag=f"{flow}-pending/{turn}": self.target.list_handler_requests(tag))

    def store_signal_waits(self):
        repeated_id = self.start("repeated")
        self.mesh.wait_for_status(repeated_id, "needs_attention")
        self.mesh.client.retry(repeated_id, release=True)
        wait_for_matching_call(self.mesh, repeated_id, waits_for="signal")
        for tag in ("signal", "governed", "undo", "approved-undo"):
            self.start_and_wait_for_call(tag, waits_for="signal")
        for flow in ("subgraph-node", "task-in-node", "task-in-entrypoint", "blocks"):
            self.start_and_wait_for_call(flow, flow, waits_for="signal")
        execution_id = self.start_and_wait_for_call("subgraph-call", "subgraph-call", waits_for="signal").execution_id
        self.mesh.client.signal(execution_id, "go", "first")
        wait_until(lambda: self.target.applied["subgraph-call/2/waiting"])
        wait_for_matching_call(
            self.mesh, self.start_and_wait_for_call("child", state="running", kind="child").child_id, waits_for="signal"
        )

    def store_questions(self):
        mesh = self.mesh
        self.start_and_wait_for_call("question", waits_for="answer")
        first = self.start_and_wait_for_call("interrupt", waits_for="answer")
        mesh.client.answer(first.id, "first")
        wait_for_matching_call(mesh, first.execution_id, waits_for="answer")
        self.start_and_wait_for_call("agent", "agent", waits_for="approval")
        for tag in ("approval", "approved"):
            call = self.start_and_wait_for_call(tag, requester="sam", waits_for="approval")  # A requester can't vote.
            wait_until(lambda call=call: mesh.wait_for_questions(call.execution_id)[0].escalated)
            mesh.client.approve(call.id, comment="Less.", edits={"amount": "250.50"}, on_behalf_of="carla")
        mesh.get_client_for("bo").approve(call.id, comment="Agreed.", revision=1)
        mesh.wait_for_output(call.execution_id)
        self.approved_call_id = call.id

    def store_errors(self):
        mesh = self.mesh
        self.target.enqueue_responses("errors/failed", build_scripted_response("give_up"))
        call = self.start_and_wait_for_call("errors", "errors", waits_for="approval")
        mesh.get_client_for("ana").reject(call.id, comment="No.")
        wait_for_matching_call(mesh, call.execution_id, name="go", waits_for="signal")

        self.target.enqueue_responses("chat/third/node", build_scripted_response("fail"))
        for text, status in (("first", "completed"), ("second", "completed"), ("third", "failed")):
            mesh.wait_for_status(self.start(text, "chat", requester="sam"), status)

        execution_id = self.start_and_wait_for_call("failed-undo", waits_for="signal").execution_id
        self.target.enqueue_responses("failed-undo/undoable", build_scripted_response("not_applied", retry=False))
        mesh.client.cancel(execution_id)
        wait_for_matching_call(mesh, execution_id, name="pay-again", state="failed")

    def store_unknown_outcomes(self):
        mesh = self.mesh
        for tag in ("in-doubt/call", "resolved/call", "lookup/call", "shared-key"):
            self.target.enqueue_responses(tag, build_scripted_response("fail", execute_first=True))
        self.target.enqueue_responses("cleared/call", build_scripted_response("fail"))
        self.target.enqueue_responses("lookup/call", *[build_scripted_response("fail")] * 100, lookup=True)
        for tag in ("in-doubt", "key-holder", "lookup"):
            self.start_and_wait_for_call(tag, state="in_doubt")
        self.start_and_wait_for_call("key-wait", waits_for="key")
        resolved = self.start_and_wait_for_call("resolved", state="in_doubt")
        mesh.client.resolve(resolved.id, "applied", output={"tag": "resolved/call", "serial": 0})
        cleared = self.start_and_wait_for_call("cleared", state="in_doubt")
        mesh.client.resolve(cleared.id, "not_applied")
        for execution_id in (resolved.execution_id, cleared.execution_id, self.start("key-reuse")):
            mesh.wait_for_output(execution_id)

    def store_traced_execution(self):
        headers = {
            "Authorization": "Bearer token-root",
            "traceparent": f"00-{'a' * 32}-{'b' * 16}-01",
            "tracestate": "vendor=value",
        }
        body = {"input": {"tag": "signal/traced"}, "labels": {"tag": "signal/traced"}}
        response = httpx.post(
            f"{self.mesh.get_replica('api').url}/v1/flows/calls/executions", json=body, headers=headers
        )
        wait_for_matching_call(self.mesh, response.raise_for_status().json()["execution_id"], waits_for="signal")

    def store_nested_call(self):
        call = self.start_and_wait_for_call("nested-call", "nested-call", waits_for="approval")
        wait_until(lambda: self.mesh.wait_for_questions(call.execution_id)[0].escalated)
        wait_until(lambda: self.mesh.fetch_calls(call.execution_id)[0].state != "running")

    def store_tenant_and_legal_hold(self):
        with v2_full.create_tenant_client(self.mesh) as client:
            wait_for_matching_call(self.mesh, start_execution(client, "tenant", "tenant"), waits_for="signal")
        self.mesh.client.place_hold("case-1", labels={"tag": "approved"})

    def store_agent_server_resources(self):
        with v2_full.create_sdk_client(self.mesh) as sdk:
            sdk.store.put_item(["profiles", "ana"], "language", {"code": "pt"})
            assistant = sdk.assistants.create("thread", context={"greeting": "Hi"}, metadata={"stored": True})
            sdk.assistants.update(assistant["assistant_id"], context={"greeting": "Hello"})
            sdk.threads.create(thread_id=v2_full.THREAD_ID, metadata={"topic": "payments"})
            sdk.runs.wait(v2_full.THREAD_ID, assistant["assistant_id"], input={"messages": ["Pay."]})
            # The cron is disabled, because it would otherwise fire when a test loads the dump.
            sdk.crons.create(
                "scheduled",
                schedule="0 0 1 1 *",
                input={"tag": "cron"},
                context={"greeting": "Hello"},
                on_run_completed="keep",
                enabled=False,
            )

    def store_unfinished_work_and_stop(self):
        """Store the calls that would make progress if the services kept running, and stop all but the API."""
        mesh = self.mesh
        self.target.enqueue_responses("revived-child/call", build_scripted_response("give_up"))
        mesh.wait_for_status(revived_id := self.start("revived"), "failed")
        for tag in ("delegation", "effect"):
            self.target.enqueue_responses(f"{tag}/call", *DEFERRALS)
            self.start(tag)
            wait_until(lambda tag=tag: self.target.list_handler_requests(f"{tag}/call"))
        mesh.get_replica("refund").stop()
        self.start_and_wait_for_call("queued-effect", name="refund", waits_for="worker")
        self.target.enqueue_responses("running-delegation/call", Gate())
        running_id = self.start("running-delegation")
        wait_until(lambda: "call.progress" in mesh.fetch_event_types(running_id))
        mesh.wait_until_parked(self.start_and_wait_for_call("timer", kind="timer").execution_id)
        wait_until(
            lambda: not mesh.execute_sql("select 1 from recibo.calls where state = 'running' and name like 'pay%'")
        )
        mesh.get_replica("orchestrator").stop()
        wait_until_appended(mesh)
        mesh.get_replica("ledger").stop()
        for name in mesh.workers:
            mesh.get_replica(name).kill()
        mesh.client.retry(revived_id)


def write_dump(name, temporary_directory):
    with (
        Postgres(temporary_directory / "postgres") as postgres,
        Nats(temporary_directory / "nats") as nats,
        Cluster(
            temporary_directory / "mesh", postgres.url, nats.url, v1_full.FLOWS, v2_full.WORKERS, LONG_LEASE_ENV
        ) as mesh,
    ):
        v2_full.prepare_workspace(mesh)
        mesh.env["RECIBO_ENCRYPTION_KEYS"] = v1_full.ENCRYPTION_KEY
        mesh.start()
        writer = DumpWriter(mesh)
        writer.store_encrypted_executions()
        writer.store_signal_waits()
        writer.store_questions()
        writer.store_errors()
        writer.store_traced_execution()
        writer.store_nested_call()
        writer.store_tenant_and_legal_hold()
        writer.store_agent_server_resources()
        writer.store_plans()
        writer.store_unknown_outcomes()
        writer.store_unfinished_work_and_stop()
        snapshot = {
            "applied": {tag: len(requests) for tag, requests in sorted(mesh.target.applied.items()) if requests},
            "executions": v1_full.read_executions(mesh.client),
            "evidence": [
                item.model_dump(mode="json") for item in mesh.client.export_evidence(writer.approved_call_id).items
            ],
            "resources": v2_full.read_resources(mesh),
        }
        dump = run_postgres_tool("pg_dump", "--no-owner", "--no-privileges", mesh.postgres_url)
    with (v1_full.DIRECTORY / f"{name}.sql").open("xb") as file:
        file.write(dump)
    (v1_full.DIRECTORY / f"{name}.json").write_text(json.dumps(snapshot, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name")
    with tempfile.TemporaryDirectory() as directory:
        write_dump(parser.parse_args().name, Path(directory))
