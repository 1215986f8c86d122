-- Moving an execution to another version of its graph, and forking it.

-- name: lock_execution_version
select e.status, e.flow, e.fingerprint, e.conversation_id, e.turn, e.owner, e.heads::text, e.labels::text, e.priority,
    e.origin, e.requested_by, e.requested_via, e.requester_display_name, e.tenant, e.ancestor_flows,
    (select signature::text from recibo.graphs where fingerprint = e.fingerprint) as signature,
    f.fingerprint as current_fingerprint, f.version as current_version, f.signature::text as current_signature
from recibo.executions e left join recibo.flows f on f.name = e.flow where e.id = :id::text for no key update of e;

-- name: set_execution_version
update recibo.executions
set fingerprint = :fingerprint::text, runnable = runnable or owner is not null, owner = null, token = null
where id = :id::text;

-- name: list_flow_versions
select g.flow, g.version, g.fingerprint, g.fingerprint = f.fingerprint as current, coalesce(u.unfinished, 0) as unfinished,
    (select count(*) from recibo.leases where g.fingerprint = any(serves) and lease_until > now()) as orchestrators
from recibo.graphs g join recibo.flows f on f.name = g.flow
left join (
    select fingerprint, count(*) as unfinished from recibo.executions
    where status in ('queued', 'running') and status <> 'completed'
        and recibo.is_in_scope(:scope::jsonb, tenant, flow, ancestor_flows, requested_by, requested_via)
    group by fingerprint) u on u.fingerprint = g.fingerprint
where g.fingerprint = f.fingerprint or u.unfinished > 0
order by g.first_seen desc;

-- name: list_checkpoints
select checkpoint_id as id, (metadata ->> 'step')::int as step, (checkpoint ->> 'ts')::timestamptz as at,
    array(select name from jsonb_array_elements_text(metadata -> 'recibo_pending') name
        where (metadata -> 'recibo_waiting' ? name) is not true) as pending
from recibo.expanded_checkpoints
where thread_id = (select conversation_id from recibo.executions where id = :id::text) and checkpoint_ns = ''
    and metadata ->> 'run_id' = :id::text and (metadata ->> 'step')::int > :after::int
order by step limit :limit::int;

-- name: list_fork_family
-- A member is busy while it may still apply or undo an effect.
select id, conversation_id, restores, ended_at is null or needs_finalization or exists (
    select from recibo.calls c where c.id > e.id and c.id < e.id || '.' and c.settled_at is null) as is_busy
from recibo.executions e
where id = any(array(select id from recibo.executions where origin = :origin::text) || :origin::text);

-- name: list_recorded_forks
select detail ->> 'fork' as id from recibo.events
where execution_id = any(:ids::text[]) and type = 'execution.forked' and detail ->> 'repeat_effects' = 'false';

-- name: copy_checkpoint_history
-- The writes of the checkpoint's finished tasks are not copied, so those tasks run again. The copies are not compressed.
with recursive ancestry as (
    select * from recibo.expanded_checkpoints where thread_id = :thread_id::text and checkpoint_ns = ''
        and checkpoint_id = :checkpoint_id::text
    union all
    select c.* from ancestry l, lateral (
        select * from recibo.expanded_checkpoints
        where thread_id = :thread_id::text and checkpoint_ns = '' and checkpoint_id = l.parent_checkpoint_id offset 0) c
), copied as (
    insert into checkpoints (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint, metadata)
    select :fork_thread_id::text, '', checkpoint_id, parent_checkpoint_id, checkpoint,
        case when checkpoint_id = :checkpoint_id::text then metadata || jsonb_build_object(
            'run_id', :fork_id::text, 'step', (metadata ->> 'step')::int + :step_offset::int)
            else metadata end
    from ancestry
), blobs as (
    insert into checkpoint_blobs (thread_id, checkpoint_ns, channel, version, type, blob)
    select :fork_thread_id::text, '', b.channel, b.version, b.type, recibo.set_payload_scope(b.blob, :fork_thread_id::text)
    from (select distinct v.key, v.value from ancestry, jsonb_each_text(checkpoint -> 'channel_versions') v) v, lateral (
        select * from checkpoint_blobs
        where thread_id = :thread_id::text and checkpoint_ns = '' and channel = v.key collate "C"
            and version = v.value collate "C"
        offset 0) b
    returning blob
), writes as (
    insert into checkpoint_writes (thread_id, checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, blob)
    select :fork_thread_id::text, '', w.checkpoint_id, w.task_id, w.task_path, w.idx, w.channel, w.type,
        recibo.set_payload_scope(w.blob, :fork_thread_id::text)
    from ancestry l, lateral (
        select * from checkpoint_writes
        where thread_id = :thread_id::text and checkpoint_ns = '' and checkpoint_id = l.checkpoint_id offset 0) w
    where l.checkpoint_id <> :checkpoint_id::text
    returning blob
), source_scope as materialized (
    select recibo.compute_payload_scope(:thread_id::text) as scope
), reachable as (
    -- The fork gets its own copy of the blocks, so either conversation can be removed without the other.
    select e.digest
    from (select blob from blobs union all select blob from writes) v, recibo.list_payload_entries(v.blob) e
    union
    select e.digest from reachable r, source_scope s,
    lateral (select data from recibo.payload_blocks where scope = s.scope and digest = r.digest offset 0) b,
    recibo.list_payload_entries(b.data) e
), blocks as (
    insert into recibo.payload_blocks (scope, digest, data)
    select (select recibo.compute_payload_scope(:fork_thread_id::text)), r.digest, b.data from reachable r, source_scope s,
    lateral (select data from recibo.payload_blocks where scope = s.scope and digest = r.digest offset 0) b
    on conflict do nothing
)
select metadata ->> 'run_id' as execution_id, checkpoint_id as id from ancestry where checkpoint_id <> :checkpoint_id::text;

-- name: list_family_effects
select c.id, c.step, c.receipt::text from unnest(:ids::text[]) as e(id), lateral (
    select * from recibo.calls where id > e.id collate "C" and id < (e.id || '.') collate "C" offset 0) c
where c.receipt ->> 'kind' in ('effect', 'child') order by c.position;

-- name: link_fork
with superseded as (
    update recibo.executions set superseded = true
    where id = any(array(select id from recibo.executions where id = any(:family_ids::text[])
        order by id for no key update))
)
update recibo.executions
set forked_from = :source_id::text, origin = :origin::text, inherited = :inherited::text[],
    fingerprint = :fingerprint::text,
    heads = json_build_object('', :checkpoint_id::text), restores = :restores::float8[],
    repeated_by = (select repeated_by from recibo.executions where id = :source_id::text) || :repeated_by::text[]
where id = :fork_id::text;
