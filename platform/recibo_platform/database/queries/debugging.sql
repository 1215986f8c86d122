-- An execution's steps, its failure, its model exchanges and the origin of a fork.

-- name: get_execution_progress
select e.conversation_id, e.status, e.heads ->> '' as head, e.error::text,
    e.forked_from, e.created_at,
    e.forked_from is not null and e.origin is null as repeats_effects, g.topology::text, g.signature::text,
    e.attention::text
from recibo.executions e left join lateral (
    select topology, signature from recibo.graphs
    where fingerprint = coalesce(nullif(e.fingerprint, ''), (select fingerprint from recibo.flows where name = e.flow))
    offset 0) g on true
where e.id = :id::text;

-- name: list_checkpoint_metadata
select checkpoint_id as id, parent_checkpoint_id as parent_id, metadata::text from (
    select checkpoint_id, parent_checkpoint_id, metadata from recibo.expanded_checkpoints
    where thread_id = :conversation_id::text and checkpoint_ns = '' offset 0) c
where :execution_id::text is null or metadata ->> 'run_id' = :execution_id::text;

-- name: list_finished_tasks
select task_id, task_path, bool_or(channel = '__error_source_node__') as has_failed from checkpoint_writes
where thread_id = :conversation_id::text and checkpoint_ns = '' and checkpoint_id = :checkpoint_id::text and idx >= 0
group by task_id, task_path;

-- name: list_step_records
select r.checkpoint_id, r.key, w.blob
from unnest(:checkpoint_ids::text[], :keys::text[]) as r(checkpoint_id, key), lateral (
    select blob from checkpoint_writes
    where thread_id = :conversation_id::text and checkpoint_ns = '' and checkpoint_id = r.checkpoint_id
        and task_id = r.key and type = 'msgpack' offset 0) w;

-- name: list_call_tracebacks
select id, name, jsonb_path_query_first(receipt::jsonb, '$.attempts[*].traceback ? (@ != null)') #>> '{}' as traceback
from recibo.calls where id = any(:ids::text[]) order by number;

-- name: list_model_exchanges
select prompt, case when record ->> 'operation' = 'chat' then response end as response from recibo.model_requests
where call_id = :call_id::text order by id offset :offset::int limit :limit::int;

-- name: get_fork_event
select detail::text from recibo.events
where execution_id = :source_id::text and type = 'execution.forked' and detail ->> 'fork' = :fork_id::text;

-- name: list_fork_effects
with own as materialized (
    select id, name, receipt ->> 'shares' as reused_id from recibo.calls
    where id > :id::text and id < :id::text || '.' and state = 'completed' and receipt ->> 'kind' in ('effect', 'child')
), earlier_steps as (
    select execution_id, array_agg(checkpoint_id) as checkpoint_ids
    from unnest(:execution_ids::text[], :checkpoint_ids::text[]) as s(execution_id, checkpoint_id) group by execution_id
)
select name, disposition, count(*) as call_count, min(id) as call_id from (
    select c.id, c.name, 1 as rank, 'inherited' as disposition from earlier_steps s, lateral (
        select id, name from recibo.calls
        where id > s.execution_id collate "C" and id < (s.execution_id || '.') collate "C" and step = any(s.checkpoint_ids)
            and state = 'completed' and receipt ->> 'kind' in ('effect', 'child') offset 0) c
    union all
    select id, name, 2, case when reused_id is null then 'applied' else 'reused' end from own
    union all
    select id, name, 3, 'not_requested' from recibo.calls
    where id = any(array(select unnest(inherited) from recibo.executions where id = :id::text))
        and id not in (select reused_id from own where reused_id is not null)) effects
group by rank, disposition, name order by rank, disposition, name;

-- name: get_retry_links
select left(e.parent, 28) as parent_id, e.superseded,
    exists (select from recibo.calls where id = e.parent and settled_at is null) as is_parent_waiting,
    e.status = 'failed' and e.turn is not null and e.undoing is null
        and not (e.orphaned or e.followed or e.superseded) as is_retryable,
    e.status in ('failed', 'cancelled') as is_failed_or_cancelled,
    array(select receipt ->> 'child' from recibo.calls
        where id = any(array(select json_array_elements_text(e.error::json -> 'calls')))
            and receipt ->> 'child' is not null order by number) as failed_child_ids
from recibo.executions e where e.id = :id::text;

-- name: check_tree_effects
-- A failed or cancelled effect is known to have applied nothing. A restore or a fork may have applied unrecorded ones.
with recursive tree as (
    select :id::text collate "C" as id
    union
    select (c.receipt ->> 'child') collate "C" from tree t, lateral (
        select receipt from recibo.calls where id > t.id and id < t.id || '.' offset 0) c
    where c.receipt ->> 'child' is not null
)
select bool_or(
    (select ended_at is null or superseded or restores is not null from recibo.executions where id = t.id) is not false
    or exists (
        select from recibo.calls where id > t.id and id < t.id || '.' and (settled_at is null
            or (receipt ->> 'kind' = 'effect' and state not in ('failed', 'cancelled'))
            or (receipt ->> 'kind' = 'child' and receipt ->> 'shares' is not null)) offset 0)) as may_have_effects
from tree t;
