-- The stored state that new code would inherit. `recibo doctor` reads it before a deploy, and so does a move.

-- name: list_unsettled_executions
select id from recibo.executions where status in ('queued', 'running') and status <> 'completed'
union select id from recibo.executions where needs_finalization
union select left(id, 28) from recibo.calls where due_at is not null
union select left(id, 28) from recibo.calls where queued_at is not null
union select left(id, 28) from recibo.calls where admission_queued_at is not null
union select left(id, 28) from recibo.calls where wait_reason is not null
union select left(id, 28) from recibo.calls where state = 'in_doubt' or alert
order by id;

-- name: list_graphs
select fingerprint, version, signature::text from recibo.graphs;

-- name: list_execution_heads
select e.id, e.flow, e.fingerprint, e.conversation_id, e.heads ->> '' as head,
    e.ended_at is null and e.turn is not null as runs_graph,
    (select input from recibo.inputs where execution_id = e.id and e.ended_at is null and e.turn is not null) as input
from recibo.executions e where e.id = any(:ids::text[]) order by e.id;

-- name: list_checkpoint_progress
-- `written` lists the channels that the checkpoint's finished tasks wrote to, and the paths of those tasks.
select c.metadata ->> 'run_id' as execution_id, c.checkpoint_id,
    array(select jsonb_array_elements_text(c.metadata -> 'recibo_pending')) as pending,
    array(select distinct unnest(array[channel, task_path]) from checkpoint_writes w
        where w.thread_id = c.thread_id and w.checkpoint_ns = '' and w.checkpoint_id = c.checkpoint_id
            and idx >= 0) as written,
    array(select jsonb_object_keys(c.checkpoint -> 'versions_seen')) as executed_nodes,
    array(select jsonb_object_keys(c.checkpoint -> 'channel_values')) as inline_channels
from unnest(:thread_ids::text[], :checkpoint_ids::text[]) as p(thread, checkpoint), lateral (
    select * from recibo.expanded_checkpoints
    where thread_id = p.thread collate "C" and checkpoint_ns = '' and checkpoint_id = p.checkpoint collate "C" offset 0) c;

-- name: list_live_calls
select c.id, e.id as execution_id, c.receipt::text, c.is_open, c.is_undoable, c.is_replayed,
    case when c.is_open or c.is_undoable then c.input end as input,
    case when c.is_replayed or c.is_undoable then c.output end as output,
    case when c.is_replayed then c.serialized_value end as serialized_value
from recibo.executions e, lateral (
    select *, settled_at is null or (alert and state = 'failed' and receipt ->> 'undoes' is not null) as is_open,
        undo and state not in ('failed', 'cancelled') and e.status <> 'completed' as is_undoable,
        (e.ended_at is null and state = 'completed' and not done and step = e.heads ->> '') is true as is_replayed
    from recibo.calls where id > e.id and id < e.id || '.' offset 0) c
where e.id = any(:ids::text[]) and (c.is_open or c.is_undoable or c.is_replayed) and c.quarantine is null
order by e.id;

-- name: list_resume_values
-- These belong to the recorded heads, the latest checkpoint of each subgraph of the current step, and their writes.
select e.id as execution_id, v.channel, v.type, v.blob, v.stored and h.ns = '' as is_root_channel
from recibo.executions e, lateral (
    select key collate "C" as ns, value collate "C" as id from json_each_text(e.heads)
    union (
        select distinct on (checkpoint_ns) checkpoint_ns, checkpoint_id from recibo.expanded_checkpoints
        where thread_id = e.conversation_id and checkpoint_ns > '' and metadata #>> '{parents,""}' = e.heads ->> ''
        order by checkpoint_ns, (metadata ->> 'step')::int desc)) h,
lateral (
    select b.channel, b.type, b.blob, true as stored
    from jsonb_each_text((
        select checkpoint -> 'channel_versions' from recibo.expanded_checkpoints
        where thread_id = e.conversation_id and checkpoint_ns = h.ns and checkpoint_id = h.id)) v, lateral (
        select * from checkpoint_blobs
        where thread_id = e.conversation_id and checkpoint_ns = h.ns and channel = v.key collate "C"
            and version = v.value collate "C" offset 0) b
    union all
    select channel, type, blob, false from checkpoint_writes
    where thread_id = e.conversation_id and checkpoint_ns = h.ns and checkpoint_id = h.id offset 0) v
where e.id = any(:ids::text[]) and v.type <> 'empty';
