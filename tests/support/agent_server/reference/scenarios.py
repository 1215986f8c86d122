"""Each scenario uses a server through `langgraph_sdk`, and yields a name and a value for each observation."""

import uuid
from functools import partial

import httpx
from langgraph_sdk.errors import APIStatusError

LOG_INPUT = {"log": ["input"]}
CHAT_INPUT = {"messages": [{"type": "human", "content": "hi"}]}
MISSING_ID = "00000000-0000-4000-8000-000000000000"


def create_thread(sdk):
    return sdk.threads.create()["thread_id"]


def collect_events(parts):
    """Return the order of the events' names, and the data by name."""
    events = {"order": []}
    for name, data, *_ in parts:
        # With `stream_subgraphs`, the reference server also sends checkpoint ids from its deprecated protocol.
        if not (name.startswith("checkpoints") and "id" in data):
            events["order"].append(name)
            events.setdefault(name, []).append(data)
    return events


def get_status_code(function, *arguments, **options):
    """Return the status of an error response, or "success"."""
    try:
        function(*arguments, **options)
    except (APIStatusError, httpx.HTTPStatusError) as error:
        return error.response.status_code
    return "success"


def read_thread(sdk, thread_id):
    return {
        "thread": sdk.threads.get(thread_id),
        "state": sdk.threads.get_state(thread_id, subgraphs=True),
        "history": sdk.threads.get_history(thread_id),
        "statuses": sorted(run["status"] for run in sdk.runs.list(thread_id)),
    }


def observe_stream(graph, modes, sdk, **options):
    input = CHAT_INPUT if graph in ("chat", "tools") else LOG_INPUT
    for mode in modes:
        yield mode, collect_events(sdk.runs.stream(create_thread(sdk), graph, input=input, stream_mode=mode, **options))


def observe_callback_events(sdk):
    """Each language wraps a node in its own runnables, so only the events of nodes and models are comparable."""
    parts = sdk.runs.stream(None, "chat", input=CHAT_INPUT, stream_mode="events")
    events = [part.data for part in parts if part.event == "events"]
    yield "keys", sorted({key for event in events for key in event})
    names = ("model", "TokenModel", "LangGraph")
    yield (
        "order",
        [f"{e['event']} {e['name']}" for e in events if e["name"] in names and e["event"] != "on_chain_stream"],
    )


def observe_interrupt(graph, sdk):
    thread_id, options = create_thread(sdk), {"stream_mode": ["values", "updates"], "stream_subgraphs": True}
    yield "stream", collect_events(sdk.runs.stream(thread_id, graph, input=LOG_INPUT, **options))
    yield "waiting", read_thread(sdk, thread_id)
    command = {"resume": {sdk.threads.get_state(thread_id)["tasks"][0]["interrupts"][0]["id"]: "yes"}}
    yield "resume", collect_events(sdk.runs.stream(thread_id, graph, command=command, **options))
    yield "resumed", read_thread(sdk, thread_id)
    thread_id = create_thread(sdk)
    yield "wait", sdk.runs.wait(thread_id, graph, input=LOG_INPUT)
    yield "wait-resume", sdk.runs.wait(thread_id, graph, command={"resume": "yes", "update": {"log": ["edit"]}})


def observe_breakpoint(sdk):
    thread_id, modes = create_thread(sdk), ["values", "updates"]
    parts = sdk.runs.stream(thread_id, "steps", input=LOG_INPUT, interrupt_before=["second"], stream_mode=modes)
    yield "stream", collect_events(parts)
    yield "waiting", read_thread(sdk, thread_id)
    yield "resume", collect_events(sdk.runs.stream(thread_id, "steps", stream_mode=modes))


def observe_failure(sdk):
    thread_id = create_thread(sdk)
    yield "stream", collect_events(sdk.runs.stream(thread_id, "failing", input=LOG_INPUT))
    yield "failed", read_thread(sdk, thread_id)
    yield "wait", sdk.http.post("/runs/wait", json={"assistant_id": "failing", "input": LOG_INPUT})


def observe_state(sdk):
    thread_id = create_thread(sdk)
    yield "empty", read_thread(sdk, thread_id)
    for name in ("first", "second"):
        yield name, sdk.runs.wait(thread_id, "steps", input=LOG_INPUT, metadata={"topic": "orders"})
    yield "completed", read_thread(sdk, thread_id)
    checkpoint_id = sdk.threads.get_history(thread_id)[1]["checkpoint"]["checkpoint_id"]
    yield "checkpoint", sdk.threads.get_state(thread_id, checkpoint_id=checkpoint_id)
    yield "filtered", [state["values"] for state in sdk.threads.get_history(thread_id, metadata={"source": "input"})]
    yield "branch", sdk.runs.wait(thread_id, "steps", input={"log": ["branch"]}, checkpoint_id=checkpoint_id)
    yield "update", sdk.threads.update_state(thread_id, {"log": ["edit"]}, as_node="first")
    yield "updated", sdk.threads.get_state(thread_id)
    yield "continue", sdk.runs.wait(thread_id, "steps")
    yield "copy", sdk.threads.get_state(sdk.threads.copy(thread_id)["thread_id"])["values"]


def observe_runs(sdk):
    thread_id = create_thread(sdk)
    yield "create", (run := sdk.runs.create(thread_id, "steps", input=LOG_INPUT, metadata={"topic": "orders"}))
    yield "join", sdk.runs.join(thread_id, run["run_id"])
    yield "get", sdk.runs.get(thread_id, run["run_id"])
    yield "steps", [state["next"] for state in sdk.threads.get_history(thread_id, metadata={"run_id": run["run_id"]})]
    sdk.runs.delete(thread_id, run["run_id"])
    yield "deleted", sdk.runs.list(thread_id)
    yield "stateless", sdk.runs.wait(None, "steps", input=LOG_INPUT)
    run = sdk.runs.create(thread_id, "steps", input=LOG_INPUT, after_seconds=3600)
    yield "busy", sdk.threads.get(thread_id)["status"]
    yield "reject", get_status_code(sdk.runs.create, thread_id, "steps", input=LOG_INPUT, multitask_strategy="reject")
    sdk.runs.cancel(thread_id, run["run_id"])
    yield "cancelled", sdk.runs.get(thread_id, run["run_id"])["status"]


def observe_threads(sdk):
    metadata = {"group": str(uuid.uuid4())}
    yield "create", (thread := sdk.threads.create(metadata=metadata))
    yield "update", sdk.threads.update(thread["thread_id"], metadata={"topic": "orders"})
    yield "search", sdk.threads.search(metadata=metadata)
    yield "count", sdk.threads.count(metadata=metadata)
    yield "duplicate", get_status_code(sdk.threads.create, thread_id=thread["thread_id"])
    sdk.threads.delete(thread["thread_id"])
    yield "deleted", get_status_code(sdk.threads.get, thread["thread_id"])


def observe_rejections(sdk):
    thread_id = create_thread(sdk)
    yield "thread", get_status_code(sdk.runs.create, MISSING_ID, "steps", input=LOG_INPUT)
    yield "state", get_status_code(sdk.threads.get_state, MISSING_ID)
    yield "run", get_status_code(sdk.runs.get, thread_id, MISSING_ID)
    yield "assistant", get_status_code(sdk.runs.create, thread_id, MISSING_ID, input=LOG_INPUT)
    yield "graph", get_status_code(sdk.assistants.create, "missing")
    yield "mode", get_status_code(sdk.runs.create, thread_id, "steps", input=LOG_INPUT, stream_mode="unknown")
    yield "update", get_status_code(sdk.threads.update_state, thread_id, LOG_INPUT)


def observe_assistants(sdk):
    yield "default", sdk.assistants.search(graph_id="steps")
    yield "graph", sdk.assistants.get_graph("steps")
    config = {"configurable": {"tone": "formal"}}
    yield "create", (assistant := sdk.assistants.create("configured", config, name="clerk", metadata={"team": "a"}))
    assistant_id = assistant["assistant_id"]
    yield "update", sdk.assistants.update(assistant_id, config={"configurable": {"tone": "brief"}}, metadata={"n": 1})
    yield "run", sdk.runs.wait(None, assistant_id, input=LOG_INPUT)
    yield "versions", sdk.assistants.get_versions(assistant_id)
    yield "latest", sdk.assistants.set_latest(assistant_id, 1)
    yield "count", sdk.assistants.count(graph_id="configured")
    sdk.assistants.delete(assistant_id)
    yield "deleted", get_status_code(sdk.assistants.get, assistant_id)


def observe_store(sdk):
    for user, size in (("ann", 1), ("bob", 2)):
        sdk.store.put_item(["users", user], "profile", {"size": size})
    yield "get", sdk.store.get_item(["users", "ann"], "profile")
    yield "search", sdk.store.search_items(["users"], filter={"size": 2})
    yield "namespaces", sdk.store.list_namespaces(prefix=["users"])
    yield "depth", sdk.store.list_namespaces(max_depth=1)
    sdk.store.delete_item(["users", "ann"], "profile")
    yield "deleted", sdk.store.get_item(["users", "ann"], "profile")


_STATE_MODES = ("values", "updates", "custom", "tasks", "checkpoints", "debug")
SCENARIOS = {
    "steps": partial(observe_stream, "steps", _STATE_MODES),
    "subgraphs": partial(observe_stream, "nested", (*_STATE_MODES[:4], "lifecycle"), stream_subgraphs=True),
    "hidden-subgraphs": partial(observe_stream, "nested", ("values", "updates", "custom", "lifecycle")),
    "chat": partial(observe_stream, "chat", ("values", "messages", "messages-tuple")),
    "tools": partial(observe_stream, "tools", ("tools", "messages", "messages-tuple")),
    "events": observe_callback_events,
    "interrupt": partial(observe_interrupt, "question"),
    "subgraph-interrupt": partial(observe_interrupt, "subquestion"),
    "breakpoint": observe_breakpoint,
    "failure": observe_failure,
    "state": observe_state,
    "runs": observe_runs,
    "threads": observe_threads,
    "rejections": observe_rejections,
    "assistants": observe_assistants,
    "store": observe_store,
}
