"""In-memory implementations of the statements in orchestrator.sql, for one orchestrator.

The test kit uses neither direct dispatch nor eager start, so their parameters are not implemented.
"""

from collections import Counter
from typing import Any

from pydantic_core import from_json

from recibo_platform.database import queries
from recibo_platform.database.queries.orchestrator import (
    AcquiredExecutionRow,
    CommittedExecutionRow,
    ExecutionInputRow,
    JournalRow,
    OwnedExecutionRow,
    StepRunRow,
    SubgraphHeadRow,
)
from recibo_testing.in_memory.implementations import implements
from recibo_testing.in_memory.payloads import slice_payload, store_blocks
from recibo_testing.in_memory.reuse import follows_failed_turn
from recibo_testing.in_memory.tables import Call, Execution, Tables, to_json_text

_MAX_INLINE_INPUT_BYTES = 8192


_INPUT_PREFIX_BYTES = 401


@implements(queries.orchestrator.commit_executions)
def commit_executions(
    db: Tables,
    *,
    commits: str,
    payloads: bytearray,
    blocks: str,
    windows: str,
    checkpoints: str,
    blobs: str,
    writes: str,
    calls: str,
    done: str,
) -> list[CommittedExecutionRow]:
    valid_commits = {
        commit["id"]: commit for commit in from_json(commits) if db.executions[commit["id"]].token == commit["token"]
    }
    tables = {"checkpoints": checkpoints, "blobs": blobs, "writes": writes, "calls": calls, "done": done}
    batch = {
        name: [item for item in from_json(items) if item["execution"] in valid_commits]
        for name, items in tables.items()
    }
    store_blocks(db, blocks, payloads, valid_commits)
    for id, commit in valid_commits.items():
        db.put(_apply_commit(db, db.executions[id], commit, payloads))
    _store_checkpoints(db, batch, payloads)
    _open_calls(db, batch["calls"], from_json(windows), payloads)
    for item in batch["done"]:
        db.put(db.calls[item["id"]]._replace(done=True, task=item["task"]))
    for id, commit in valid_commits.items():
        for event_batch in commit.get("event_batches", ()):
            for event_type, call_id, detail in event_batch["events"]:
                db.append_event(id, event_type, detail, call_id)
    waiting = [new for new in batch["calls"] if db.calls[new["id"]].is_awaiting_admission]
    return [
        CommittedExecutionRow(
            id=db.executions[id].id,
            runnable=db.executions[id].runnable,
            needs_finalization=db.executions[id].needs_finalization,
            now=db.now,
            awaiting_admission_ids=[new["id"] for new in waiting if new["execution"] == id] or None,
            last_result_position=db.executions[id].last_result_position,
            reserved_position=None,
            has_alert=db.executions[id].status == "completed"
            and any(call.state == "in_doubt" or call.alert for call in db.list_calls(id)),
        )
        for id in valid_commits
    ]


def _apply_commit(db: Tables, old: Execution, commit: dict[str, Any], payloads: bytearray) -> Execution:
    stop, records, seen_position = commit.get("stop"), "records" in commit, commit.get("seen")
    new = old._replace(
        heads=to_json_text(commit["heads"]) or old.heads,
        last_result_position=next(db.positions) if records else old.last_result_position,
        runnable=stop == "released"
        or (stop == "parked" and (old.last_result_position > (seen_position or 0) or records)),
        traced=old.traced if seen_position is None else seen_position,
        attention=to_json_text(commit.get("attention")),
        output=slice_payload(db, payloads, commit),
        error=to_json_text(commit.get("error")),
        undoes=old.undoes or "undoes" in commit,
    )
    if stop in ("completed", "failed"):
        needs_finalization = (
            old.followed or commit["opens"] or old.parent is not None or (old.undoes and stop == "failed")
        )
        needs_finalization = needs_finalization or any(call.is_open for call in db.list_calls(old.id))
        new = new._replace(status=stop, ended_at=db.now, needs_finalization=needs_finalization)
    return new._replace(owner=None, token=None) if stop else new


def _open_calls(db: Tables, calls: list[dict[str, Any]], windows: dict[str, int], payloads: bytearray) -> None:
    queued = Counter(call.name for call in db.calls.values() if call.queued)
    backlogged = {call.name for call in db.calls.values() if call.is_awaiting_admission}
    for new in calls:
        name, queue_index, settled = new["name"], new.get("queue_index"), new["state"] == "completed"
        fits = queue_index is not None and name not in backlogged and queue_index <= windows[name] - queued[name]
        call = Call(
            **{
                key: new[key]
                for key in ("id", "name", "step", "task", "done", "receipt", "state", "wait_reason", "undo")
            },
            number=db.get_last_event_number(new["execution"]) + new["number"],
            opened_at=db.now,
            due_at=None if new["due"] is None else db.now + new["due"],
            queued=fits,
            is_awaiting_admission=queue_index is not None and not fits,
            settled_at=db.now if settled else None,
            position=db.executions[new["execution"]].last_result_position if settled else None,
            input=slice_payload(db, payloads, new) or b"",
            output=slice_payload(db, payloads, new, "output_"),
            serialized_value=slice_payload(db, payloads, new, "serialized_value_"),
            evidence=slice_payload(db, payloads, new, "evidence_"),
        )
        db.put(call)


def _store_checkpoints(db: Tables, batch: dict[str, list[dict[str, Any]]], payloads: bytearray) -> None:
    for saved in batch["checkpoints"]:
        db.checkpoints[saved["thread"], saved["ns"], saved["id"]] = saved
    for blob in batch["blobs"]:
        key = blob["thread"], blob["ns"], blob["channel"], blob["version"]
        db.blobs.setdefault(key, (blob["type"], slice_payload(db, payloads, blob)))
    for write in batch["writes"]:
        task_writes = db.writes.setdefault((write["thread"], write["ns"], write["checkpoint"]), {})
        if write["idx"] < 0 or (write["task"], write["idx"]) not in task_writes:
            task, channel, kind, path, index = (
                str(write[name]).encode() for name in ("task", "channel", "type", "path", "idx")
            )
            task_writes[write["task"], write["idx"]] = [
                task,
                channel,
                kind,
                slice_payload(db, payloads, write),
                path,
                index,
            ]


def get_checkpoint_row(db: Tables, thread: str, ns: str, id: str | None) -> dict[str, Any] | None:
    """Return a checkpoint in the form of LangGraph's own query. If `id` is None, return the latest one."""
    id = id or max((key[2] for key in db.checkpoints if key[:2] == (thread, ns)), default="")
    if (thread, ns, id) not in db.checkpoints:
        return None
    saved = from_json(to_json_text(db.checkpoints[thread, ns, id]) or "")  # A copy, because LangGraph mutates it.
    blobs = [
        [channel.encode(), blob[0].encode(), blob[1]]
        for channel, version in saved["checkpoint"]["channel_versions"].items()
        if (blob := db.blobs.get((thread, ns, channel, str(version))))
    ]
    return {
        "thread_id": thread,
        "checkpoint_ns": ns,
        "checkpoint_id": id,
        "parent_checkpoint_id": saved["parent"],
        "checkpoint": saved["checkpoint"],
        "metadata": saved["metadata"],
        "channel_values": blobs or None,
        "pending_writes": list(db.writes.get((thread, ns, id), {}).values()) or None,
    }


@implements(queries.orchestrator.get_subgraph_head)
def get_subgraph_head(db: Tables, *, thread_id: str, namespace: str) -> list[SubgraphHeadRow]:
    history = [saved for key, saved in db.checkpoints.items() if key[:2] == (thread_id, namespace)]
    return (
        [SubgraphHeadRow(checkpoint_id=max(history, key=lambda saved: saved["metadata"]["step"])["id"])]
        if history
        else []
    )


@implements(queries.orchestrator.list_step_runs)
def list_step_runs(db: Tables, *, thread_id: str, head: str) -> list[StepRunRow]:
    rows = []
    for key, saved in db.checkpoints.items():
        if key[0] == thread_id and head in (key[2], saved["metadata"].get("parents", {}).get("")):
            rows.append(StepRunRow(task_id="", path=key[1], nodes=list(saved["checkpoint"]["versions_seen"])))
            results = [write for write in db.writes.get(key, {}).values() if write[1] == b"__return__"]
            rows += [StepRunRow(task_id=write[0].decode(), path=write[4].decode(), nodes=[]) for write in results]
    return rows


@implements(queries.orchestrator.acquire_executions)
def acquire_executions(db: Tables, *, graphs: str, limit: int, owner: str, token: str) -> list[AcquiredExecutionRow]:
    loaded_fingerprints = {(graph["flow"], graph["started_on"]): graph["hosted"] for graph in from_json(graphs)}
    waiting = [
        execution
        for execution in db.executions.values()
        if execution.runnable and (execution.flow, execution.fingerprint) in loaded_fingerprints
    ]
    chosen = sorted(waiting, key=lambda execution: (-execution.priority, not execution.fingerprint, execution.id))[
        :limit
    ]
    rows = []
    for old in sorted(chosen, key=lambda execution: (-execution.priority, execution.id)):
        new = old._replace(owner=owner, token=token, runnable=False, status="running")
        db.put(new := new._replace(fingerprint=loaded_fingerprints[old.flow, old.fingerprint]))
        db.append_event(new.id, "execution.resumed" if old.fingerprint else "execution.started")
        rows.append(
            AcquiredExecutionRow(
                id=new.id,
                token=token,
                conversation_id=new.conversation_id,
                fingerprint=new.fingerprint,
                is_first_run=not old.fingerprint,
                heads=new.heads,
                takeovers=0,
                traced=new.traced,
                released=new.released,
                traceparent=new.traceparent,
                tracestate=new.tracestate,
                priority=new.priority,
                has_inherited_calls=False,
                streamed=new.streamed,
                run_number=db.get_last_event_number(new.id),
                requested_by=new.requested_by,
                is_child=new.parent is not None,
                is_restored=False,
                follows_failed_turn=follows_failed_turn(db, new),
                context=_get_context(db, new),
                incarnation=None,
                input=new.input if len(new.input) <= _MAX_INLINE_INPUT_BYTES else None,
            )
        )
    return rows


@implements(queries.orchestrator.get_execution_input)
def get_execution_input(db: Tables, *, id: str) -> list[ExecutionInputRow]:
    execution = db.executions[id]
    return [ExecutionInputRow(input=execution.input, context=_get_context(db, execution))]


def _get_context(db: Tables, execution: Execution) -> bytes:
    return _get_context(db, db.get_execution(execution.parent)) if execution.parent else execution.context or b"{}"


@implements(queries.orchestrator.read_journal)
def read_journal(
    db: Tables, *, step: str | None, encrypted_prefix_size: int, after_position: int, id: str
) -> list[JournalRow]:
    execution, rows = db.executions[id], []
    for call in sorted(db.list_calls(id), key=lambda call: (call.position is None, call.position, call.id)):
        in_step = None if None in (step, call.step) else call.step == step
        if in_step or (call.position or 0) > after_position:
            rows.append(
                JournalRow(
                    token=execution.token,
                    last_result_position=execution.last_result_position,
                    id=call.id,
                    receipt=call.receipt,
                    task=call.task,
                    position=call.position,
                    in_step=in_step,
                    serialized_value=call.serialized_value if in_step else None,
                    output=call.output if call.serialized_value is None else None,
                    input=call.input[:_INPUT_PREFIX_BYTES] if in_step else None,
                    edited_input=call.edited_input,
                    opened_at=call.opened_at,
                    settled_at=call.settled_at,
                )
            )
    call_columns = [None] * (len(JournalRow._fields) - 2)
    return rows or [JournalRow._make([execution.token, execution.last_result_position, *call_columns])]


@implements(queries.orchestrator.list_owned_executions)
def list_owned_executions(db: Tables, *, owner: str) -> list[OwnedExecutionRow]:
    return [
        OwnedExecutionRow(execution.id, execution.token, execution.last_result_position, unstarted_seconds=None)
        for execution in db.executions.values()
        if execution.owner == owner and execution.token is not None
    ]
