"""The table of operations: for each, its setup, its expected result, and its request through each interface."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from langgraph_sdk.client import SyncLangGraphClient

from benchmarks.scale.interfaces import cases
from benchmarks.scale.interfaces.cases import YEARLY_SCHEDULE, Case, build_call_query, build_execution_query
from benchmarks.scale.interfaces.clients import A2aClient, AgUiClient, CliClient, HttpClient, McpClient
from recibo import Client, Outbox, Selection

type Sender[ClientType] = Callable[[ClientType, Case], object]


@dataclass(frozen=True)
class Operation:
    """Each string after `name` is a template, which is formatted with the attributes of a `Case`."""

    name: str
    prepare_case: Callable[[Case], None]
    expected_text: str = ""
    """A substring of every response."""
    _: KW_ONLY
    postcondition: str = ""
    """An SQL query that must become true. With a postcondition, each request gets a new case."""
    python: Sender[Client] | None = None
    http: Sender[HttpClient] | str | None = None
    """A string is the path of a GET request."""
    cli: Sender[CliClient] | str | None = None
    """A string is a command line."""
    a2a: Sender[A2aClient] | None = None
    mcp: Sender[McpClient] | None = None
    agent_server: Sender[SyncLangGraphClient] | None = None
    ag_ui: Sender[AgUiClient] | None = None


def _build_post(path: str, build_body: Callable[[Case], Any] = lambda case: {}, **headers: str) -> Sender[HttpClient]:
    return lambda api, case: api.send_request(case.format_template(path), build_body(case), **headers)


def _build_piped_command(command: str) -> Sender[CliClient]:
    return lambda cli, case: cli.run_command(case.format_template(command), case.input)


def _build_run(name: str, flow: str, prepare_case: Callable[[Case], None], expected_text: str) -> Operation:
    return Operation(
        name,
        prepare_case,
        expected_text,
        python=lambda client, case: client.run(flow, case.input),
        http=_build_post(f"/flows/{flow}/executions", lambda case: {"input": case.input}, Prefer="wait=60"),
        cli=_build_piped_command(f"run {flow}"),
        a2a=lambda a2a, case: a2a.send_message(flow, case.input)["result"]["task"]["artifacts"],
        mcp=lambda mcp, case: mcp.call_tool(flow, **case.input),
        agent_server=lambda sdk, case: sdk.runs.wait(None, flow, input=case.input),
    )


def _build_show(name: str, prepare_case: Callable[[Case], None], expected_text: str) -> Operation:
    return Operation(
        name,
        prepare_case,
        expected_text,
        python=lambda client, case: (client.execution(case.id), client.calls(case.id)),
        http=lambda api, case: [api.send_request(f"/executions/{case.id}{suffix}") for suffix in ("", "/calls")],
        cli="show {id}",
        a2a=lambda a2a, case: a2a.call_agent("asking", "GetTask", id=case.id),
        mcp=lambda mcp, case: mcp.call_tool("recibo_result", execution_id=case.id),
        agent_server=lambda sdk, case: sdk.threads.get(case.key),
    )


def _build_vote(name: str, vote: dict[str, Any], decision_type: str, python: Sender[Client], cli: str) -> Operation:
    def resume_run(sdk: SyncLangGraphClient, case: Case) -> object:
        edit = {"edited_action": {"name": "refund", "args": case.order | vote["edits"]}} if "edits" in vote else {}
        resume = {case.interrupt_id: {"decisions": [{"type": decision_type} | edit]}}
        return sdk.runs.create(case.key, "refunding", command={"resume": resume})

    return Operation(
        name,
        cases.prepare_pending_approval,
        postcondition=build_call_query("state = 'in_doubt'" if vote["approved"] else "state = 'failed'"),
        python=python,
        http=_build_post("/questions/{call_id}/answer", lambda case: {"answer": vote}),
        cli=cli,
        a2a=lambda a2a, case: a2a.send_answer(
            "refunding", case.id, data={"question_id": case.call_id, "revision": 0} | vote
        ),
        agent_server=resume_run,
        # A run continues while its effect is in doubt, and the response of AG-UI ends only with the run.
        ag_ui=None if vote["approved"] else lambda ag_ui, case: _resolve_interrupt(ag_ui, case, "refunding", vote),
    )


def _resolve_interrupt(ag_ui: AgUiClient, case: Case, flow: str, payload: Any) -> object:
    entry = {"interruptId": case.interrupt_id, "status": "resolved", "payload": payload}
    return ag_ui.run_agent(flow, case.key, resume=[entry])


def _commit_outbox_start(client: Client, case: Case) -> None:
    with case.application_database.transaction():
        Outbox(case.application_database).start("standard", case.input, conversation_id=case.key)


_CONVERSATION_IS_COMPLETED = (
    "select exists (select from recibo.executions where conversation_id = '{key}' and status = 'completed')"
)
_FORK_IS_PARKED = (
    "select count(*) = 1 from recibo.executions where labels->>'case' = '{key}' "
    "and status = 'running' and owner is null and not runnable"
)
_EXECUTION_IS_MOVED = build_execution_query(
    "fingerprint not in (select fingerprint from recibo.graphs where version = '0')"
)
_SIGNAL_IS_STORED = "select exists (select from recibo.signals where execution_id = '{id}')"
_EXECUTION_IS_CANCELLED = build_execution_query("status = 'cancelled'")
_RETRY_IS_RECORDED = (
    "select exists (select from recibo.expanded_events where execution_id = '{id}' and type = 'execution.retried')"
)

OPERATIONS = [
    # Starting work
    _build_run("run", "standard", cases.prepare_payload, "receipt"),
    _build_run("run with records", "echoing", cases.prepare_records, "quantity"),
    _build_run("effect in a specialist", "paying", cases.prepare_payload, "reviews"),
    Operation(
        "stream", cases.prepare_payload, "receipt",
        python=lambda client, case: list(client.stream("standard", case.input)),
        http=_build_post("/flows/standard/stream", lambda case: {"input": case.input}),
        cli=_build_piped_command("run standard --stream"),
        a2a=lambda a2a, case: a2a.send_message("standard", case.input, "SendStreamingMessage"),
        agent_server=lambda sdk, case: list(sdk.runs.stream(None, "standard", input=case.input)),
        ag_ui=lambda ag_ui, case: ag_ui.run_agent("standard", state=case.input),
    ),
    Operation(
        "delegate", cases.prepare_payload, "reviews",
        python=lambda client, case: client.delegate("review", case.order, wait=60).output,
        http=_build_post("/capabilities/review/calls", lambda case: {"input": case.order}, Prefer="wait=60"),
        a2a=lambda a2a, case: a2a.send_message("review", case.order),
        mcp=lambda mcp, case: mcp.call_tool("review", **case.order),
    ),
    Operation(
        "commit to the outbox", cases.prepare_payload, postcondition=_CONVERSATION_IS_COMPLETED,
        python=_commit_outbox_start,
    ),
    # Reading executions
    Operation(
        "list", cases.prepare_open_question, "{id}",
        python=lambda client, case: client.executions(flow="asking"),
        http="/executions?flow=asking",
        cli="ls --flow asking",
        a2a=lambda a2a, case: a2a.call_agent("asking", "ListTasks", contextId=case.key),
        agent_server=lambda sdk, case: sdk.runs.list(case.key),
    ),
    _build_show("show", cases.prepare_open_question, "{key}"),
    _build_show("show records", cases.prepare_question_with_records, "quantity"),
    Operation(
        "events", cases.prepare_open_question, "{call_id}",
        python=lambda client, case: list(client.events(case.id, follow=False)),
        http="/executions/{id}/events?follow=false",
    ),
    Operation(
        "list conversations", cases.prepare_open_question, "{key}",
        python=lambda client, case: client.list_conversations(limit=1),
        http="/conversations?limit=1",
        cli="conversations --limit 1",
        agent_server=lambda sdk, case: sdk.threads.search(limit=1),
    ),
    Operation(
        "conversation's state", cases.prepare_completed_execution, "{note}",
        python=lambda client, case: client.conversation(case.key),
        http="/conversations/{key}",
        cli="conversation {key}",
        agent_server=lambda sdk, case: sdk.threads.get_state(case.key),
        ag_ui=lambda ag_ui, case: ag_ui.run_agent("standard", case.key),
    ),
    # Debugging
    Operation(
        "steps, or history", cases.prepare_completed_execution, "receipt",
        python=lambda client, case: client.list_steps(case.id),
        http="/executions/{id}/steps?changes=true",
        cli="show {id} --steps",
        agent_server=lambda sdk, case: sdk.threads.get_history(case.key),
    ),
    Operation(
        "state after a step", cases.prepare_completed_execution, "{note}",
        python=lambda client, case: client.get_step(case.id, 2),
        http="/executions/{id}/steps/2",
        cli="show {id} --step 2",
        agent_server=lambda sdk, case: sdk.threads.get_state(case.key, checkpoint_id=case.checkpoint_id),
    ),
    Operation(
        "graph", cases.prepare_completed_execution, "completed",
        python=lambda client, case: client.get_graph(case.id),
        http="/executions/{id}/graph",
    ),
    Operation(
        "traceback", cases.prepare_failed_execution, "flows.py",
        python=lambda client, case: client.get_diagnostics(case.id),
        http="/executions/{id}/diagnostics",
        cli="show {id}",
    ),
    Operation(
        "model response", cases.prepare_model_request, "{key}",
        python=lambda client, case: client.list_model_exchanges(case.call_id),
        http="/calls/{call_id}/model-exchanges",
        cli="show {call_id}",
    ),
    Operation(
        "fork with a state", cases.prepare_cancelled_execution, postcondition=_FORK_IS_PARKED,
        python=lambda client, case: client.fork(case.id, case.checkpoint_id, state={"order": "b"}),
        http=_build_post(
            "/executions/{id}/fork", lambda case: {"checkpoint_id": case.checkpoint_id, "state": {"order": "b"}}
        ),
        cli="fork {id} {checkpoint_id} --state order=b",
    ),
    Operation(
        "fork with an input", cases.prepare_cancelled_execution, postcondition=_FORK_IS_PARKED,
        python=lambda client, case: client.fork(case.id, input=case.input),
        http=_build_post("/executions/{id}/fork", lambda case: {"input": case.input}),
        cli=_build_piped_command("fork {id} --input -"),
    ),
    # Deciding
    Operation(
        "questions", cases.prepare_open_question, "{call_id}",
        python=lambda client, case: client.questions(),
        http="/questions",
        cli="ls --questions",
    ),
    Operation(
        "search the inbox", cases.prepare_pending_approval, "{call_id}",
        python=lambda client, case: client.get_inbox(search=case.key),
        http="/inbox?search={key}",
        cli="inbox --search {key}",
    ),
    Operation(
        "approval with evidence", cases.prepare_pending_approval, "{note}",
        python=lambda client, case: client.get_question(case.call_id),
        http="/questions/{call_id}",
        cli="inbox {call_id}",
        a2a=lambda a2a, case: a2a.call_agent("refunding", "GetTask", id=case.id),
        agent_server=lambda sdk, case: sdk.threads.get_state(case.key)["interrupts"],
        ag_ui=lambda ag_ui, case: ag_ui.run_agent("refunding", case.key),
    ),
    Operation(
        "answer", cases.prepare_open_question, postcondition=_CONVERSATION_IS_COMPLETED,
        python=lambda client, case: client.answer(case.call_id, "yes"),
        http=_build_post("/questions/{call_id}/answer", lambda case: {"answer": "yes"}),
        cli="answer {call_id} yes",
        a2a=lambda a2a, case: a2a.send_answer("asking", case.id, text="yes"),
        mcp=lambda mcp, case: mcp.call_tool("recibo_answer", question_id=case.call_id, answer="yes"),
        agent_server=lambda sdk, case: sdk.runs.create(case.key, "asking", command={"resume": "yes"}),
        ag_ui=lambda ag_ui, case: _resolve_interrupt(ag_ui, case, "asking", "yes"),
    ),
    _build_vote(
        "approve", {"approved": True}, "approve",
        python=lambda client, case: client.approve(case.call_id),
        cli="approve {call_id}",
    ),
    _build_vote(
        "edit", {"approved": True, "edits": {"id": "b"}}, "edit",
        python=lambda client, case: client.approve(case.call_id, edits={"id": "b"}),
        cli="approve {call_id} --edit id=b",
    ),
    _build_vote(
        "reject", {"approved": False}, "reject",
        python=lambda client, case: client.reject(case.call_id),
        cli="reject {call_id}",
    ),
    Operation(
        "past decisions", cases.prepare_rejected_approval, "{call_id}",
        python=lambda client, case: client.list_decisions(),
        http="/inbox/decisions",
        cli="decisions",
    ),
    Operation(
        "resolve", cases.prepare_in_doubt_call, postcondition=_CONVERSATION_IS_COMPLETED,
        python=lambda client, case: client.resolve(case.call_id, "applied", output="done"),
        http=_build_post("/calls/{call_id}/resolve", lambda case: {"outcome": "applied", "output": "done"}),
        cli="resolve {call_id} applied --output done",
    ),
    # Operating
    Operation(
        "signal", cases.prepare_open_question, postcondition=_SIGNAL_IS_STORED,
        python=lambda client, case: client.signal(case.id, "go", case.input),
        http=_build_post("/executions/{id}/signals/go", lambda case: {"payload": case.input}),
        cli=_build_piped_command("signal {id} go --file -"),
    ),
    Operation(
        "signal by label", cases.prepare_open_question, postcondition=_SIGNAL_IS_STORED,
        python=lambda client, case: client.signal_by_label(case.labels, "go", case.input),
        http=_build_post("/signals/go", lambda case: {"labels": case.labels, "payload": case.input}),
        cli=_build_piped_command("signal --label case={key} go --file -"),
    ),
    Operation(
        "move", cases.prepare_outdated_version,
        postcondition=_EXECUTION_IS_MOVED,
        python=lambda client, case: client.move(case.id),
        http=_build_post("/executions/{id}/move"),
        cli="move {id}",
    ),
    Operation(
        "retry", cases.prepare_failed_execution, postcondition=_RETRY_IS_RECORDED,
        python=lambda client, case: client.retry(case.id),
        http=_build_post("/executions/{id}/retry"),
        cli="retry {id}",
    ),
    Operation(
        "retry by label", cases.prepare_failed_execution, postcondition=_RETRY_IS_RECORDED,
        python=lambda client, case: client.retry_many(Selection(labels=case.labels)),
        http=_build_post("/bulk/retry", lambda case: {"where": {"labels": case.labels}}),
        cli="retry --label case={key}",
    ),
    Operation(
        "cancel", cases.prepare_open_question, postcondition=_EXECUTION_IS_CANCELLED,
        python=lambda client, case: client.cancel(case.id),
        http=_build_post("/executions/{id}/cancel"),
        cli="cancel {id}",
        a2a=lambda a2a, case: a2a.call_agent("asking", "CancelTask", id=case.id),
        mcp=lambda mcp, case: mcp.call_tool("recibo_cancel", execution_id=case.id),
        agent_server=lambda sdk, case: sdk.runs.cancel(case.key, case.run_id),
        ag_ui=lambda ag_ui, case: ag_ui.run_agent(
            "asking", case.key, resume=[{"interruptId": case.interrupt_id, "status": "cancelled"}]
        ),
    ),
    Operation(
        "cancel by label", cases.prepare_open_question, postcondition=_EXECUTION_IS_CANCELLED,
        python=lambda client, case: client.cancel_many(Selection(labels=case.labels)),
        http=_build_post("/bulk/cancel", lambda case: {"where": {"labels": case.labels}}),
        cli="cancel --label case={key}",
    ),
    Operation(
        "erase", cases.prepare_failed_execution, postcondition=build_execution_query("count(*) = 0"),
        python=lambda client, case: client.erase(case.labels),
        http=_build_post("/bulk/erase", lambda case: {"labels": case.labels}),
        cli="erase --label case={key}",
    ),
    Operation(
        "place a legal hold", cases.prepare_open_question, "{key}",
        postcondition="select exists (select from recibo.legal_holds where name = '{key}')",
        python=lambda client, case: client.place_hold(case.key, execution_id=case.id),
        http=_build_post("/holds", lambda case: {"name": case.key, "execution_id": case.id}),
        cli="holds place {key} --execution {id}",
    ),
    Operation(
        "flows", cases.prepare_payload, "refunding",
        python=lambda client, case: client.flows(),
        http="/flows",
        cli="flows",
    ),
    Operation(
        "pause a schedule", cases.prepare_payload, "yearly",
        python=lambda client, case: client.pause_schedule("yearly"),
        http=_build_post("/schedules/yearly/pause"),
        cli="schedules --pause yearly",
    ),
    # The ledger
    Operation(
        "search calls", cases.prepare_completed_execution, "{id}",
        python=lambda client, case: client.search_calls(labels=case.labels),
        http="/calls?label=case={key}",
        cli="calls --label case={key}",
    ),
    Operation(
        "export calls", cases.prepare_completed_execution, "{note}",
        python=lambda client, case: b"".join(client.export_calls("csv", labels=case.labels)),
        http="/calls?label=case={key}&format=csv",
        cli="calls --label case={key} --format csv",
    ),
    Operation(
        "cost", cases.prepare_model_request, "echo",
        python=lambda client, case: client.list_costs("engine", labels=case.labels),
        http="/cost?by=engine&label=case={key}",
        cli="cost --by engine --label case={key}",
    ),
    Operation(
        "audit status", cases.prepare_audit_evidence, "ed25519:",
        python=lambda client, case: client.get_audit_log(),
        http="/audit",
        cli="audit status",
    ),
    Operation(
        "export a proof", cases.prepare_audit_evidence, "{note}",
        python=lambda client, case: client.export_evidence(case.id),
        http="/audit/evidence?subject={id}",
        cli="audit export {id}",
    ),
    Operation(
        "verify a proof", cases.prepare_audit_evidence, "Problems: 0",
        cli=lambda cli, case: cli.run_command("audit verify - --dev", case.file_content),
    ),
    # Only in the Agent Server API
    Operation(
        "create a thread", cases.prepare_payload, "idle",
        agent_server=lambda sdk, case: sdk.threads.create(),
    ),
    Operation(
        "update a thread's state", cases.prepare_completed_execution, "checkpoint_id",
        postcondition="select count(*) = 2 from recibo.executions where conversation_id = '{key}'",
        agent_server=lambda sdk, case: sdk.threads.update_state(case.key, {"order": case.order | {"id": "b"}}),
    ),
    Operation(
        "copy a thread", cases.prepare_completed_execution, "thread_id",
        agent_server=lambda sdk, case: sdk.threads.copy(case.key),
    ),
    Operation(
        "create an assistant", cases.prepare_payload, "{key}",
        agent_server=lambda sdk, case: sdk.assistants.create("standard", context=case.context),
    ),
    Operation(
        "search assistants", cases.prepare_assistant, "{key}",
        agent_server=lambda sdk, case: sdk.assistants.search(name=case.key),
    ),
    Operation(
        "create a cron", cases.prepare_payload, "{key}",
        agent_server=lambda sdk, case: sdk.crons.create(
            "standard", schedule=YEARLY_SCHEDULE, input={"order": case.context}
        ),
    ),
    Operation(
        "search crons", cases.prepare_cron, "{key}",
        agent_server=lambda sdk, case: sdk.crons.search(limit=1),
    ),
    Operation(
        "write a Store item", cases.prepare_payload,
        postcondition="select exists (select from store where prefix = '{key}')",
        agent_server=lambda sdk, case: cases.prepare_store_item(case),
    ),
    Operation(
        "read a Store item", cases.prepare_store_item, "{note}",
        agent_server=lambda sdk, case: sdk.store.get_item([case.key], "order"),
    ),
    Operation(
        "search the Store", cases.prepare_store_item, "{note}",
        agent_server=lambda sdk, case: sdk.store.search_items([case.key], filter={"id": case.key}),
    ),
]  # fmt: skip
