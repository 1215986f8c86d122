"""The SQL statements perform exactly the transitions in `execution_states.TRANSITIONS`.

A trigger that exists only in this module's database records each write to `recibo.executions`, with its statement.
"""

import contextlib
import json
from unittest.mock import AsyncMock

import pytest

from recibo_contracts import execution_states
from recibo_contracts.calls import state_machine
from recibo_contracts.calls.models import Call, CallPolicy, Principal, Receipt
from recibo_contracts.config.workspace import Workspace
from recibo_contracts.errors import Conflict, Failure
from recibo_contracts.http import Attention
from recibo_contracts.ids import compute_call_id, generate_execution_id
from recibo_contracts.messages import AttemptReport, WorkerPolicy
from recibo_platform.database import queries
from recibo_platform.engine.calls.batch_commit import ExecutionCommit, NewCall, commit_batch
from recibo_platform.engine.calls.call_service import CallService
from recibo_platform.engine.executions.execution_service import FIRST_TURN_COLUMNS, ExecutionRequest, ExecutionService
from recibo_platform.engine.executions.version_migration import move_to_current_version
from recibo_platform.engine.retention import prune_conversations
from recibo_platform.observability.tracing import start_trace
from tests.support.queries import ALL_QUERIES
from tests.support.testing_kit.flows import FLOWS, Bank
from tests.support.testing_kit.stores import CustomStoreMesh, PostgresStore, PostgresTestDatabase

AUDIT_TRIGGER_SQL = """
create schema audit;
create table audit.writes (statement text, old_row jsonb, new_row jsonb);
create function audit.record_write() returns trigger language plpgsql as $$ begin
    insert into audit.writes values (current_query(), to_jsonb(old), to_jsonb(new));
    return null;
end $$;
create trigger record_write after insert or update or delete on recibo.executions
for each row execute function audit.record_write();
"""
STATEMENT_NAMES = {query.text.decode(): query.name for query in ALL_QUERIES}
LEGAL_CHANGES = {(row.source, row.statement, row.target) for row in execution_states.TRANSITIONS}
OPERATOR = Principal(name="operator", roles=("operator",))
DELAY_SECONDS, LEASE_SECONDS = 60, 5
OWNER, TOKEN = "orchestrator", "token"


@pytest.fixture(scope="module")
def audited_server(postgres):
    with contextlib.closing(PostgresTestDatabase(postgres.url)) as server:
        server.connection.execute(AUDIT_TRIGGER_SQL)
        yield server


def create_empty_store(server):
    store = PostgresStore(server)
    server.connection.execute("delete from audit.writes")
    return store


def derive_row_state(row):
    if row is None:
        return None
    assert (row["ended_at"] is not None) == execution_states.has_ended(row["status"])
    state = execution_states.derive_state(
        row["status"],
        is_runnable=row["runnable"],
        is_delayed=row["start_at"] is not None and row["due_at"] == row["start_at"],
        has_owner=row["owner"] is not None,
        has_attention=row["attention"] is not None,
        has_graph=row["turn"] is not None,
    )
    assert state in execution_states.STATES_BY_STATUS[row["status"]]
    return state


def read_state_changes(server):
    """Return `(source, statement, target)` for each write that changed a state or moved an execution."""
    writes = {
        (derive_row_state(row["old_row"]), STATEMENT_NAMES[row["statement"]], derive_row_state(row["new_row"]))
        for row in server.connection.execute("select * from audit.writes")
    }
    move_statement = queries.versions.set_execution_version.name
    return {(source, name, target) for source, name, target in writes if source != target or name == move_statement}


class ExecutionDriver:
    """Applies triggers to the latest execution that it has started, whatever the state of that execution is."""

    def __init__(self, server):
        self.store, self.execute_sql = create_empty_store(server), server.connection.execute
        self.call_service = CallService(self.store, AsyncMock())
        self.executions = ExecutionService(self.call_service, Workspace(name="test"))
        self.id = self.start_fingerprint = None
        self.deploy_version("v1")

    def deploy_version(self, version):
        self.execute_sql(
            """insert into recibo.graphs (
                fingerprint, flow, version, signature, input_schema, has_custom_validators, current_at)
            values (%(version)s, 'flow', %(version)s, '{}', '', false, now())""",
            {"version": version},
        )
        self.execute_sql("delete from recibo.leases")
        self.execute_sql(
            "insert into recibo.leases values (%s, %s, to_timestamp(%s))",
            (OWNER, [f"+{version}"], self.store.now + LEASE_SECONDS),
        )

    def advance_clock(self, seconds=DELAY_SECONDS):
        self.store.move_clock(self.store.now + seconds)

    def build_request(self, conversation_id=None, delay=None):
        self.id = generate_execution_id()
        trace = start_trace(None)
        return ExecutionRequest(self.id, "flow", conversation_id, b"{}", {}, "test", None, None, trace, delay=delay)

    def build_call(self):
        traceparent = start_trace(None).traceparent
        call = Call(Receipt(compute_call_id(self.id), "delegation", "work", self.id, traceparent, CallPolicy()))
        state_machine.initialize_call(call)
        return NewCall(call, b"{}", 64)

    async def commit(self, stop_reason, **fields):
        await commit_batch(
            self.store, [ExecutionCommit(self.id, TOKEN, self.start_fingerprint, stop_reason=stop_reason, **fields)]
        )

    async def start(self):
        await self.executions.start_execution(self.build_request())

    async def start_eagerly(self):
        self.start_fingerprint = "v1"
        await queries.leases.renew_lease(
            self.store, id=OWNER, serves=[], lease_seconds=LEASE_SECONDS, start_token=TOKEN
        )
        await self.executions.insert_executions(self.store, [self.build_request()], FIRST_TURN_COLUMNS, is_eager=True)

    async def start_turn(self):
        await self.executions.start_execution(self.build_request("conversation"))

    async def start_delayed_turn(self):
        await self.executions.start_execution(self.build_request("conversation", DELAY_SECONDS))

    async def start_single_call(self):
        await self.executions.start_call(self.build_request(), self.build_call())

    async def reach_start_time(self):
        self.advance_clock()
        for row in await queries.executions.start_delayed_executions(self.store, ids=[self.id]):
            if row.turn:
                await queries.executions.clear_start_delay(self.store, id=row.id)

    async def promote_turn(self):
        self.advance_clock()
        await queries.executions.promote_next_turn(self.store, conversation_id="conversation")

    async def acquire(self):
        graphs = [{"flow": "flow", "started_on": version, "hosted": "v1", "above": -1} for version in ("", "v1")]
        await queries.orchestrator.acquire_executions(
            self.store, graphs=json.dumps(graphs), limit=1, owner=OWNER, token=TOKEN
        )

    async def open_call(self):
        await self.commit(None, calls=[self.build_call()])

    async def park(self):
        await self.commit("parked", seen_position=0)

    async def release(self):
        await self.commit("released")

    async def stop(self):
        await self.commit("attention", attention=Attention(reason="crashing", message="Stopped.", next_step="Retry."))

    async def stop_for_specialist(self):
        (row,) = await queries.executions.lock_execution(self.store, id=self.id)
        if row.status == "running" and row.turn is not None:  # Only such an execution has a nested call.
            attention = Attention(reason="diverged", message="Stopped.", next_step="Retry.")
            await queries.nested_calls.stop_execution(self.store, id=self.id, attention=attention.model_dump_json())

    async def complete(self):
        await self.commit("completed", output=b"{}")

    async def fail(self):
        await self.commit("failed", error=Failure(category="graph_error", message="A node raised."))

    async def complete_call(self):
        def run_attempt(call):
            worker_policy = WorkerPolicy(kind="delegation", has_lookup=False, policy=CallPolicy())
            if attempt := state_machine.grant_claim(call, "0" * 16, "worker", worker_policy, LEASE_SECONDS):
                report = AttemptReport(call=call.receipt.id, token=attempt.token, outcome="succeeded")
                state_machine.record_attempt_report(call, report, b"1")

        await self.call_service.update_calls([compute_call_id(self.id)], run_attempt)

    async def fail_call(self):
        await self.call_service.update_calls(
            [compute_call_id(self.id)], lambda call: state_machine.fail_call(call, "handler_error", "It raised.")
        )

    async def expire_lease(self):
        self.advance_clock()
        await queries.leases.release_expired_executions(self.store)

    async def restore_database(self):
        await queries.restore.detect_restore(self.store, forced=True)

    async def move(self):
        self.deploy_version("v2")
        await move_to_current_version(self.call_service, self.executions, self.id, OPERATOR)

    async def retry(self):
        await self.executions.retry_execution(self.id, OPERATOR, release=False)

    async def cancel(self):
        await self.executions.cancel_execution(self.id, OPERATOR)

    async def delete(self):
        self.advance_clock(3600)
        await prune_conversations(self.store, 0, "")


OWNED_SETUP = ("start", "acquire", "open_call")
# Each entry is a state, and the methods of `ExecutionDriver` that lead to it.
SETUPS = [
    ("delayed", ("start_delayed_turn",)),
    ("delayed", ("start_turn", "start_delayed_turn")),
    ("awaiting_turn", ("start_turn", "start_turn")),
    ("runnable", ("start",)),
    ("runnable", (*OWNED_SETUP, "release")),
    ("owned", OWNED_SETUP),
    ("owned", ("start_eagerly",)),
    ("owned", (*OWNED_SETUP, "complete_call")),
    ("parked", (*OWNED_SETUP, "park")),
    ("needs_attention", (*OWNED_SETUP, "stop")),
    ("single_call", ("start_single_call",)),
    ("completed", (*OWNED_SETUP, "complete")),
    ("completed", ("start", "acquire", "complete")),
    ("failed", (*OWNED_SETUP, "fail")),
    ("failed", ("start_single_call", "fail_call")),
    ("cancelled", (*OWNED_SETUP, "cancel")),
]
ACTIONS = [
    *(
        "reach_start_time",
        "promote_turn",
        "acquire",
        "park",
        "release",
        "stop",
        "stop_for_specialist",
        "complete",
        "fail",
    ),
    *("complete_call", "fail_call", "expire_lease", "restore_database", "move", "retry", "cancel", "delete"),
]


async def test_every_action_in_every_state_yields_exactly_the_transitions_in_the_table(audited_server):
    observed_changes = set()
    for expected_state, setup in SETUPS:
        for action in ACTIONS:
            driver = ExecutionDriver(audited_server)
            for method_name in setup:
                await getattr(driver, method_name)()
            (row,) = driver.execute_sql("select to_jsonb(e) from recibo.executions e where id = %s", (driver.id,))
            assert derive_row_state(row["to_jsonb"]) == expected_state, setup
            with contextlib.suppress(Conflict):
                await getattr(driver, action)()
            changes = read_state_changes(audited_server)
            assert changes - LEGAL_CHANGES == set(), (setup, action)
            observed_changes |= changes
    assert LEGAL_CHANGES - observed_changes == set()


def test_flows_with_turns_children_and_undo_make_only_transitions_in_the_table(audited_server):
    bank = Bank()
    with CustomStoreMesh(create_empty_store(audited_server), flows=FLOWS, handlers=bank.build_handlers()) as mesh:

        def start_steps(*steps, **options):
            return mesh.start("steps", {"steps": steps}, **options)

        turns = [
            start_steps(["ask", "?"], conversation_id="c"),
            start_steps(["double", 1], conversation_id="c", delay=60),
            start_steps(["sleep", "1d"], conversation_id="c", deadline="1h"),
        ]
        mesh.advance(60)
        mesh.answer(1)
        mesh.advance("1h")
        assert [turn.status for turn in turns] == ["completed", "completed", "cancelled"]

        bank.failing_names = {"b"}
        parent = start_steps(["child", [["pay", "b"], ["pay", "a", {"undo": True}], ["sleep", "1d"]]])
        bank.failing_names = set()
        parent.retry()
        parent.cancel()
        assert parent.children[0].execution.undo == "done"

    changes = read_state_changes(audited_server)
    assert ("failed", "reopen_execution", "runnable") in changes
    assert changes - LEGAL_CHANGES == set()
