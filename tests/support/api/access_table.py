"""Every route, A2A method and MCP tool, with the principals that may use it. A new one needs one `Row` in `ROWS`.

The target of a request is an execution of the flow `waits`, which the starter `sam` of the tenant `acme` has started.
It has an open question, an open approval for the role `officer`, a wait for the signal `go`, and the label `order`.
A path or a body refers to it with {execution}, {conversation}, {question}, {approval} and {label}. {nonce} is unique.
"""

from typing import Any, NamedTuple


class Token(NamedTuple):
    name: str
    roles: tuple[str, ...]
    tenant: str | None = None


TOKENS = {
    "root": Token("root", ("*",)),
    "viewer": Token("vic", ("viewer",)),
    "auditor": Token("audrey", ("auditor",)),
    "operator": Token("olga", ("operator",)),
    "officer": Token("ana", ("officer",)),
    "guest": Token("guest", ("guest",)),
    "tenant-requester": Token("sam", ("starter",), "acme"),
    "tenant-starter": Token("eve", ("starter",), "acme"),
    "tenant-integration": Token("bot", ("starter", "integration"), "acme"),
    "tenant-viewer": Token("vic", ("viewer",), "acme"),
    "tenant-auditor": Token("audrey", ("auditor",), "acme"),
    "tenant-operator": Token("olga", ("operator",), "acme"),
    "tenant-officer": Token("ana", ("officer",), "acme"),
    "tenant-custodian": Token("cora", ("viewer", "custodian", "eraser"), "acme"),
    "tenant-requester-of-other-flow": Token("sam", ("starter:echo",), "acme"),
    "namesake-without-tenant": Token("sam", ("starter",)),
    "namesake-of-other-tenant": Token("sam", ("starter", "officer"), "globex"),
    "root-of-other-tenant": Token("root", ("*",), "globex"),
    "flow-viewer": Token("vic", ("viewer:waits",)),
    "flow-operator": Token("olga", ("operator:waits",)),
    "flow-officer": Token("ana", ("officer:waits",)),
    "flow-eraser": Token("erin", ("eraser:waits", "custodian:waits")),
    "staff-of-other-flow": Token(
        "otto", ("operator:echo", "auditor:echo", "eraser:echo", "starter:echo", "officer:echo")
    ),
    "viewer-and-staff-of-other-flow": Token("max", ("viewer", "operator:echo", "starter:echo", "officer:echo")),
}
EVERYONE = frozenset(TOKENS)
TENANT_MEMBERS = {kind for kind, token in TOKENS.items() if token.tenant == "acme"}

# Who may do what to the target.
OPERATORS = {"root", "operator", "tenant-operator", "flow-operator"}
AUDITORS = {"root", "auditor", "tenant-auditor"}
CUSTODIANS = {"root", "tenant-custodian"}
VIEWERS = (
    OPERATORS | AUDITORS | CUSTODIANS | {"viewer", "tenant-viewer", "flow-viewer", "viewer-and-staff-of-other-flow"}
)
READERS = VIEWERS | {"tenant-requester"}
SIGNALLERS = OPERATORS | {"tenant-requester"}
OFFICERS = {"root", "officer", "tenant-officer", "flow-officer"}

# Who may make a request that has no target.
ANY_READER = EVERYONE - {"officer", "tenant-officer", "flow-officer", "flow-eraser", "guest"}
ANY_OPERATOR = OPERATORS | {"root-of-other-tenant", "staff-of-other-flow", "viewer-and-staff-of-other-flow"}
ANY_AUDITOR = AUDITORS | {"root-of-other-tenant", "staff-of-other-flow"}
OTHER_FLOW_ONLY = {"staff-of-other-flow", "tenant-requester-of-other-flow"}
GLOBAL_OPERATORS = {"root", "operator"}
GLOBAL_AUDITORS = {"root", "auditor"}
GLOBAL_VIEWERS = GLOBAL_OPERATORS | GLOBAL_AUDITORS | {"viewer", "viewer-and-staff-of-other-flow"}
GLOBAL_READERS = GLOBAL_VIEWERS | {"namesake-without-tenant"}
STARTERS = SIGNALLERS | {
    *("tenant-starter", "tenant-integration", "namesake-without-tenant", "namesake-of-other-tenant"),
    "root-of-other-tenant",
}
SPECIALIST_STARTERS = STARTERS - {"flow-operator"}


class Row(NamedTuple):
    request: str
    """The method and the path."""
    permitted: set[str] | frozenset[str]
    """The keys of `TOKENS` for which the request is served."""
    body: Any = None


def build_a2a_row(method, permitted, params, agent="waits"):
    return Row(f"POST /v1/a2a/{agent}", permitted, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def build_a2a_message(data, **fields):
    message = {"messageId": "{nonce}", "role": "ROLE_USER", "parts": [{"data": data}], **fields}
    return {"message": message, "configuration": {"returnImmediately": True}}


def build_mcp_row(tool, permitted, **arguments):
    params = {"name": tool, "arguments": arguments}
    return Row("POST /v1/mcp", permitted, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})


START = {"input": {"tag": "x"}}
BY_LABEL = {"labels": {"order": "{label}"}}
A2A_VOTE = build_a2a_message({"approved": True, "question_id": "{approval}", "revision": 0}, taskId="{execution}")
UNKNOWN_CRON = "/runs/crons/00000000-0000-0000-0000-000000000000"
CRON = {"assistant_id": "waits", "schedule": "@yearly", "enabled": False}
ITEM = {"namespace": ["access"], "key": "k", "value": {}}
ASSISTANT_READERS = ANY_READER - OTHER_FLOW_ONLY
ASSISTANT_EDITORS = STARTERS | {"viewer-and-staff-of-other-flow"}
STORE_WRITERS = OPERATORS - {"flow-operator"} | {"root-of-other-tenant", "tenant-integration"}
STORE_READERS = STORE_WRITERS | VIEWERS - {"flow-operator", "flow-viewer"}
THREAD, RUN = "/threads/{conversation}", "/threads/{conversation}/runs/{execution}0000"
THREAD_READERS, THREAD_EDITORS = READERS & TENANT_MEMBERS, SIGNALLERS & TENANT_MEMBERS
AG_UI_RUN, AG_UI_ANSWER = {"runId": "1", "messages": []}, {"interruptId": "none", "status": "resolved"}
NEW_RUN = {"assistant_id": "waits", **START}

ROWS = [
    Row("POST /v1/flows/waits/executions", STARTERS, START),
    Row("POST /v1/flows/waits/stream", STARTERS, START),
    Row("POST /v1/capabilities/work/calls", SPECIALIST_STARTERS, START),
    Row("GET /v1/executions?label=order={label}", READERS),
    Row("GET /v1/executions?tenant=acme&conversation_id={conversation}", READERS),
    Row("GET /v1/executions?id={execution}", READERS),
    Row("GET /v1/executions?short_id={execution}", READERS),
    Row("GET /v1/executions/{execution}", READERS),
    Row("GET /v1/executions/{execution}/calls", READERS),
    Row("GET /v1/executions/{execution}/call-groups", READERS),
    Row("GET /v1/executions/{execution}/checkpoints", READERS),
    Row("GET /v1/executions/{execution}/events?follow=false", READERS),
    Row("GET /v1/executions/{execution}/graph", READERS),
    Row("GET /v1/executions/{execution}/steps", READERS),
    Row("GET /v1/executions/{execution}/steps/0", READERS),
    Row("GET /v1/executions/{execution}/diagnostics", VIEWERS),
    Row("GET /v1/calls/{approval}/traceback", VIEWERS),
    Row("GET /v1/calls/{approval}/model-exchanges", VIEWERS),
    Row("GET /v1/executions/{execution}/history", READERS),
    Row("GET /v1/executions/{execution}/input", READERS),
    Row("GET /v1/executions/{execution}/stream", READERS),
    Row("POST /v1/executions/{execution}/cancel", OPERATORS),
    Row("POST /v1/executions/{execution}/fork", OPERATORS, {"checkpoint_id": "1"}),
    Row("POST /v1/executions/{execution}/move", OPERATORS),
    Row("POST /v1/executions/{execution}/retry", OPERATORS),
    Row("POST /v1/executions/{execution}/signals/other", SIGNALLERS),
    Row("GET /v1/conversations", ANY_READER),
    Row("GET /v1/conversations/{conversation}", READERS & TENANT_MEMBERS),
    Row("GET /v1/calls?label=order={label}", READERS),
    Row("GET /v1/calls?idempotency_key={approval}&format=jsonl", READERS),
    Row("GET /v1/executions/{execution}/cost", READERS),
    Row("GET /v1/cost", VIEWERS | {"staff-of-other-flow", "root-of-other-tenant"}),
    Row("GET /v1/calls/{question}", READERS),
    Row("GET /v1/calls/{approval}", READERS | OFFICERS),
    Row("POST /v1/calls/{approval}/release-key", OPERATORS),
    Row("POST /v1/calls/{approval}/resolve", OPERATORS, {"outcome": "not_applied"}),
    Row("GET /v1/questions?execution_id={execution}", READERS | OFFICERS),
    Row("GET /v1/inbox?search={execution}", READERS | OFFICERS),
    Row("GET /v1/inbox/attention", ANY_READER),
    Row("GET /v1/inbox/decisions", EVERYONE),
    Row("GET /v1/questions/{question}/outcome", READERS),
    Row("GET /v1/questions/{approval}/outcome", READERS | OFFICERS),
    Row("GET /v1/questions/{question}", READERS),
    Row("GET /v1/questions/{approval}", READERS | OFFICERS),
    Row("POST /v1/questions/{question}/answer", {"root", "tenant-requester"}, {"answer": 1}),
    Row("POST /v1/questions/{approval}/answer", OFFICERS, {"answer": {"approved": True}}),
    Row("POST /v1/signals/other", SIGNALLERS, BY_LABEL),
    Row("POST /v1/bulk/cancel", OPERATORS, {"where": BY_LABEL}),
    Row("POST /v1/bulk/erase", CUSTODIANS | {"flow-eraser"}, BY_LABEL),
    Row("POST /v1/holds", CUSTODIANS, {"name": "{nonce}", "execution_id": "{execution}"}),
    Row("GET /v1/holds", CUSTODIANS | AUDITORS | {"root-of-other-tenant"}),
    Row("POST /v1/holds/none/release", CUSTODIANS | {"root-of-other-tenant"}),
    Row("POST /v1/bulk/move", ANY_OPERATOR, {"where": {"flow": "none"}}),
    Row("POST /v1/bulk/retry", OPERATORS, {"where": BY_LABEL | {"status": "waiting"}}),
    Row("GET /v1/schedules", VIEWERS | {"staff-of-other-flow", "root-of-other-tenant"}),
    Row("POST /v1/schedules/yearly/pause", OPERATORS),
    Row("POST /v1/schedules/yearly/resume", OPERATORS),
    Row("GET /v1/audit", GLOBAL_VIEWERS),
    Row("GET /v1/audit/evidence?limit=1", ANY_AUDITOR),
    Row("GET /v1/me", EVERYONE),
    Row("GET /v1/flows", ANY_READER),
    Row("GET /v1/capabilities", GLOBAL_READERS),
    Row("GET /v1/capabilities/work", GLOBAL_READERS),
    Row("GET /v1/capabilities/work/history", GLOBAL_READERS),
    Row("GET /v1/capabilities/work/schemas", ANY_READER),
    Row("GET /info", EVERYONE),
    Row("POST /threads", STARTERS | ANY_OPERATOR | OTHER_FLOW_ONLY, {}),
    Row("POST /threads/search", THREAD_READERS, {"ids": ["{conversation}"]}),
    Row("POST /threads/count", THREAD_READERS, {"ids": ["{conversation}"]}),
    Row("POST /threads/prune", THREAD_EDITORS, {"thread_ids": ["{conversation}"]}),
    Row(f"GET {THREAD}", THREAD_READERS),
    Row(f"PATCH {THREAD}", THREAD_EDITORS, {}),
    Row(f"DELETE {THREAD}", THREAD_EDITORS),
    Row(f"GET {THREAD}/stream?after=-", THREAD_READERS),
    Row(f"GET {THREAD}/state", THREAD_READERS),
    Row(f"GET {THREAD}/state/none", THREAD_READERS),
    Row(f"POST {THREAD}/state/checkpoint", THREAD_READERS, {}),
    Row(f"POST {THREAD}/history", THREAD_READERS, {}),
    Row(f"POST {THREAD}/state", THREAD_EDITORS & OPERATORS, {"as_node": "none"}),
    Row(f"POST {THREAD}/copy", THREAD_EDITORS),
    Row(f"GET {THREAD}/runs", THREAD_READERS),
    Row(f"POST {THREAD}/runs", THREAD_EDITORS, NEW_RUN),
    Row(f"POST {THREAD}/runs/stream", THREAD_EDITORS, NEW_RUN),
    Row(f"POST {THREAD}/runs/wait", THREAD_EDITORS, NEW_RUN | {"input": {"tag": 1}}),
    Row(f"GET {RUN}", THREAD_READERS),
    Row(f"DELETE {RUN}", THREAD_EDITORS),
    Row(f"GET {RUN}/join", THREAD_READERS),
    Row(f"GET {RUN}/stream", THREAD_READERS),
    Row(f"POST {RUN}/cancel", THREAD_EDITORS),
    Row("POST /runs", STARTERS, NEW_RUN),
    Row("POST /runs/stream", STARTERS, NEW_RUN),
    Row("POST /runs/wait", STARTERS, NEW_RUN),
    Row("POST /runs/batch", STARTERS, [NEW_RUN]),
    Row("POST /runs/cancel", THREAD_EDITORS, {"thread_id": "{conversation}", "status": "pending"}),
    Row("POST /assistants", STARTERS, {"graph_id": "waits"}),
    Row("POST /assistants/search", ANY_READER, {}),
    Row("POST /assistants/count", ANY_READER, {}),
    Row("GET /assistants/waits", ASSISTANT_READERS),
    Row("PATCH /assistants/waits", ASSISTANT_EDITORS, {}),
    Row("DELETE /assistants/waits", ASSISTANT_EDITORS),
    Row("POST /assistants/waits/latest", ASSISTANT_EDITORS, {"version": 1}),
    Row("POST /assistants/waits/versions", ASSISTANT_READERS, {}),
    Row("GET /assistants/waits/graph", ASSISTANT_READERS),
    Row("GET /assistants/waits/schemas", ASSISTANT_READERS),
    Row("GET /assistants/waits/subgraphs", ASSISTANT_READERS),
    Row("GET /assistants/waits/subgraphs/node", ASSISTANT_READERS),
    Row("POST /runs/crons", STARTERS, CRON),
    Row("POST /threads/{conversation}/runs/crons", SIGNALLERS & TENANT_MEMBERS, CRON),
    Row("POST /runs/crons/search", ANY_READER, {"thread_id": "none"}),
    Row("POST /runs/crons/count", ANY_READER, {}),
    Row(f"GET {UNKNOWN_CRON}", set()),
    Row(f"PATCH {UNKNOWN_CRON}", set(), {}),
    Row(f"DELETE {UNKNOWN_CRON}", set()),
    Row("PUT /store/items", STORE_WRITERS, ITEM),
    Row("DELETE /store/items", STORE_WRITERS, ITEM),
    Row("GET /store/items?namespace=access&key=k", STORE_READERS),
    Row("POST /store/items/search", STORE_READERS, {}),
    Row("POST /store/namespaces", STORE_READERS, {}),
    Row("GET /v1/set-aside", GLOBAL_OPERATORS),
    Row("GET /v1/sinks", GLOBAL_VIEWERS),
    Row("GET /v1/a2a/waits/.well-known/agent-card.json", EVERYONE - OTHER_FLOW_ONLY),
    build_a2a_row("SendMessage", STARTERS, build_a2a_message({"tag": "x"})),
    build_a2a_row("SendMessage", SPECIALIST_STARTERS, build_a2a_message({"tag": "x"}), "work"),
    build_a2a_row("SendMessage", OFFICERS, A2A_VOTE),
    build_a2a_row("SendStreamingMessage", STARTERS, build_a2a_message({"tag": "x"})),
    build_a2a_row("SendStreamingMessage", OFFICERS, A2A_VOTE),
    build_a2a_row("GetTask", READERS | OFFICERS, {"id": "{execution}"}),
    build_a2a_row("SubscribeToTask", READERS, {"id": "{execution}"}),
    build_a2a_row("CancelTask", OPERATORS, {"id": "{execution}"}),
    build_a2a_row("ListTasks", ANY_READER - OTHER_FLOW_ONLY, {}),
    build_a2a_row("GetTask", READERS | OFFICERS, {"id": "{execution}"}, "waits/"),
    build_a2a_row("GetExtendedAgentCard", EVERYONE - OTHER_FLOW_ONLY, {}),
    build_a2a_row("CreateTaskPushNotificationConfig", EVERYONE - OTHER_FLOW_ONLY, {}),
    build_a2a_row("DeleteTaskPushNotificationConfig", EVERYONE - OTHER_FLOW_ONLY, {}),
    build_a2a_row("GetTaskPushNotificationConfig", EVERYONE - OTHER_FLOW_ONLY, {}),
    build_a2a_row("ListTaskPushNotificationConfigs", EVERYONE - OTHER_FLOW_ONLY, {}),
    Row("POST /v1/ag-ui/waits", STARTERS, AG_UI_RUN | {"threadId": "{nonce}", "state": {"tag": "x"}}),
    Row("POST /v1/ag-ui/waits", THREAD_EDITORS, AG_UI_RUN | {"threadId": "{conversation}", "resume": [AG_UI_ANSWER]}),
    Row("POST /v1/mcp", EVERYONE, {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
    build_mcp_row("waits", STARTERS, tag="x"),
    build_mcp_row("work", SPECIALIST_STARTERS, tag="x"),
    build_mcp_row("recibo_answer", {"root", "tenant-requester"}, question_id="{question}", answer=1),
    build_mcp_row("recibo_cancel", OPERATORS, execution_id="{execution}"),
    build_mcp_row("recibo_result", READERS, execution_id="{execution}"),
]
