-- The checkpoints of a conversation as a tree, and the turns that branch from it.

-- name: list_thread_heads
-- A turn without a checkpoint of its own has the heads of an earlier turn, and is skipped.
select t.id as conversation_id, h.id as execution_id, h.head as checkpoint_id, h.status, h.error::text,
    h.is_state_update
from unnest(:conversation_ids::text[]) as t(id), lateral (
    select e.id, e.heads ->> '' as head, e.status, e.error, e.is_state_update from recibo.executions e
    where e.conversation_id = t.id collate "C" and not e.is_rolled_back
        and e.turn <= coalesce((select turn from recibo.executions where id = :last_id::text), 2147483647)
        and e.id is distinct from :excluded_id::text
        and (select metadata ->> 'run_id' from recibo.expanded_checkpoints
            where thread_id = e.conversation_id and checkpoint_ns = ''
                and checkpoint_id = (e.heads ->> '') collate "C") = e.id
    order by e.turn desc limit 1) h;

-- name: list_checkpoint_ancestry
with recursive ancestry as (
    select 0 as depth, null::text collate "C" as id, :checkpoint_id::text collate "C" as parent_id, null::text as source,
        null::text collate "C" as execution_id, null::int as turn, null::text as heads, false as is_state_update,
        false as is_turn_end
    union all
    select a.depth + 1, c.checkpoint_id, c.parent_checkpoint_id, c.metadata ->> 'source', e.id, e.turn, e.heads::text,
        e.is_state_update is true,
        (e.status = 'completed' and not e.is_state_update and e.heads ->> '' = c.checkpoint_id) is true
    from ancestry a cross join lateral (
        select checkpoint_id, parent_checkpoint_id, metadata from recibo.expanded_checkpoints
        where thread_id = :conversation_id::text and checkpoint_ns = '' and checkpoint_id = a.parent_id offset 0) c
    left join lateral (select * from recibo.executions where id = (c.metadata ->> 'run_id') collate "C" offset 0) e
        on e.conversation_id = :conversation_id::text
    where not a.is_turn_end
)
select id, parent_id, source, execution_id, turn, heads, is_state_update, is_turn_end
from ancestry where depth > 0 order by depth;

-- name: set_turn_base
-- Whoever requested the work that it continues counts as a requester, and so can't approve it.
update recibo.executions set base_turn = :base_turn::int, is_state_update = :is_state_update::boolean,
    repeated_by = (
        select array_agg(distinct name) from unnest(repeated_by || array(
            select unnest(e.repeated_by || e.requested_by) from recibo.executions e
            where e.id = any(:continued_ids::text[]))) as name)
where id = :id::text and token = :token::text;

-- name: set_inherited_calls
update recibo.executions set inherited = :call_ids::text[] where id = :id::text and token = :token::text;

-- name: mark_rolled_back
update recibo.executions set is_rolled_back = true where id = :id::text and status = 'cancelled';

-- name: check_foreign_effects
-- A fork's family shares effects across conversations, and a copy has checkpoints that other conversations wrote.
with later as (
    select id, origin, superseded from recibo.executions
    where conversation_id = :conversation_id::text and turn > :base_turn::int
), writers as (
    select distinct (metadata ->> 'run_id') collate "C" as id from recibo.expanded_checkpoints
    where :base_turn::int < 0 and thread_id = :conversation_id::text and checkpoint_ns = ''
), sources as (
    select (select conversation_id from recibo.executions where id = w.id) as id from writers w
    union
    select (select conversation_id from recibo.executions where id = f.forked_from collate "C")
    from recibo.executions f
    where :base_turn::int < 0 and f.conversation_id = :conversation_id::text and f.turn = 0 and f.forked_from is not null
)
select exists (select from later where origin is not null or superseded) or exists (
    select from sources s where s.id is null or (s.id <> :conversation_id::text and exists (
        select from recibo.executions e, lateral (
            select from recibo.calls where id > e.id and id < e.id || '.' and receipt ->> 'kind' in ('effect', 'child')
            offset 0) c
        where e.conversation_id = s.id))) as has_foreign_effects;

-- name: insert_step_record
insert into checkpoint_writes (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type, blob)
values (:conversation_id::text, '', :checkpoint_id::text, :key::text, :index::int, :channel::text, 'msgpack', :value::bytea)
on conflict (thread_id, checkpoint_ns, checkpoint_id, task_id, idx) do update set blob = excluded.blob;

-- name: list_thread_checkpoints
-- Another conversation's subgraph, or another program, may use the same `thread_id`. Only a fork or a copy has
-- checkpoints that its own executions did not write.
select c.checkpoint_id as id, c.parent_checkpoint_id as parent_id, c.checkpoint::text, c.metadata::text, e.fingerprint
from (
    select * from recibo.expanded_checkpoints
    where thread_id = :conversation_id::text and checkpoint_ns = :namespace::text
        and checkpoint_id >= coalesce(:checkpoint_id::text, '') and checkpoint_id <= coalesce(:checkpoint_id::text, '~')
        and checkpoint_id < coalesce(:before::text, '~')
    order by checkpoint_id desc offset 0) c
left join lateral (
    select fingerprint, is_rolled_back, conversation_id from recibo.executions
    where id = (c.metadata ->> 'run_id') collate "C" offset 0) e on true
where c.metadata @> :metadata::jsonb and e.is_rolled_back is not true
    and (e.conversation_id = :conversation_id::text or (
        select forked_from is not null from recibo.executions where conversation_id = :conversation_id::text and turn = 0))
order by c.checkpoint_id desc limit :limit::int;

-- name: list_channel_blobs
select v.channel, v.version, b.blob from unnest(:channels::text[], :versions::text[]) as v(channel, version), lateral (
    select case when type = 'msgpack' then blob end as blob from checkpoint_blobs
    where thread_id = :conversation_id::text and checkpoint_ns = :namespace::text and channel = v.channel collate "C"
        and version = v.version collate "C" and type <> 'empty' offset 0) b;

-- name: list_task_writes
select checkpoint_id, task_id, channel, case when type = 'msgpack' then blob end as blob from checkpoint_writes
where thread_id = :conversation_id::text and checkpoint_ns = :namespace::text
    and checkpoint_id = any(:checkpoint_ids::text[]) and idx >= 0
order by checkpoint_id, task_id, idx;

-- name: list_subgraph_namespaces
-- A subgraph that a node invokes has a number after its task's namespace. One with checkpointer=True has no task ids.
select t.namespace as task_namespace, s.checkpoint_ns as namespace
from unnest(:task_namespaces::text[]) as t(namespace), lateral (
    (select checkpoint_ns from checkpoints
    where thread_id = :conversation_id::text and checkpoint_ns >= t.namespace collate "C"
        and checkpoint_ns < (t.namespace || '|:') collate "C"
        and substr(checkpoint_ns, length(t.namespace) + 1) ~ '^(\|\d+)?$'
    order by checkpoint_ns limit 1)
    union all
    (select checkpoint_ns from checkpoints
    where thread_id = :conversation_id::text and checkpoint_ns = regexp_replace(t.namespace, ':[^|]*', '', 'g') collate "C"
    limit 1)
    limit 1) s;

-- name: get_graph_signature
select signature::text from recibo.graphs where fingerprint = :fingerprint::text;

-- name: get_flow_signature
select signature::text from recibo.flows where name = :flow::text;

-- name: list_open_call_tasks
select id, task, name, wait_reason, receipt::text from recibo.calls
where id > :id::text and id < :id::text || '.' and settled_at is null order by number;

-- name: complete_copy
update recibo.executions
set status = 'completed', ended_at = now(), due_at = null, heads = json_build_object('', :checkpoint_id::text),
    fingerprint = :fingerprint::text, forked_from = :source_id::text, output = :output::bytea
where id = :id::text;
