-- Retention and erasure.
-- A conversation is removed as a whole, because each of its executions contains the state of the earlier ones.

-- name: list_old_executions
select id, conversation_id,
    (select 1 from recibo.executions where conversation_id = e.conversation_id
        and turn = e.turn + 1) is null as is_latest_turn
from recibo.executions e where id > :after::text and id < :before::text order by id limit :limit::int;

-- name: list_labelled_executions
select e.id, e.conversation_id, e.labels @> :labels::jsonb as has_all_labels
from recibo.labels l, lateral (select * from recibo.executions where id = l.execution_id offset 0) e
where l.label = :label::text and l.execution_id > :after::text
    and recibo.is_in_scope(:scope::jsonb, e.tenant, e.flow, e.ancestor_flows, e.requested_by, e.requested_via)
order by l.execution_id limit :limit::int;

-- name: list_derived_conversations
-- A child that has a different value for one of the labels belongs to another data subject, and is excluded.
select e.conversation_id as source_conversation_id, o.conversation_id
from recibo.executions e, lateral (
    select f.conversation_id, f.labels from recibo.events v,
    lateral (select * from recibo.executions where id = (v.detail ->> 'fork') collate "C" offset 0) f
    where v.execution_id = e.id and v.type = 'execution.forked'
    union all
    select conversation_id, labels from recibo.executions
    where parent > e.id and parent < e.id || '.' and (:labels::jsonb || labels) @> :labels::jsonb) o
where e.conversation_id = any(:conversation_ids::text[]) and not o.labels @> :labels::jsonb;

-- name: lock_conversations
select pg_advisory_xact_lock(key) as lock from (
    select distinct hashtextextended(id, 7265) as key from unnest(:conversation_ids::text[]) id order by key) keys;

-- name: lock_executions_for_removal
select id from recibo.executions where conversation_id = any(:conversation_ids::text[]) order by id for update;

-- name: list_removal_candidates
select e.id, e.conversation_id, e.ended_at is not null as has_ended, date_part('epoch', now() - e.ended_at) as age,
    e.needs_finalization or exists (
        select from recibo.calls c where c.id > e.id and c.id < e.id || '.'
            and (c.settled_at is null or c.alert)) as is_unsettled,
    (select 1 from recibo.deliveries where execution_id = e.id limit 1) is not null as has_undelivered_events,
    p.id as parent, p.labels::text as parent_labels,
    (select settled_at is null from recibo.calls where id = e.parent) as is_awaited,
    (select id from recibo.executions where id = e.origin) as origin,
    (select max(coalesce(f.ended_at, 'infinity')) from recibo.executions f where f.origin = e.id)
        > now() - :retention_seconds::float8 * interval '1 second' as has_recent_fork
from recibo.executions e left join lateral (select * from recibo.executions where id = left(e.parent, 28) offset 0) p
    on true
where e.conversation_id = any(:conversation_ids::text[]);

-- name: delete_conversations
with deleted_executions as (
    delete from recibo.executions where id = any(:execution_ids::text[])
    returning id, conversation_id, labels, request_key, flow, requested_by, requested_via, tenant, ancestor_flows
), scope_labels as (
    delete from recibo.labels where ctid = any(array(
        select (select ctid from recibo.labels where label = s.label collate "C" and execution_id = g.id)
        from deleted_executions g, recibo.list_scope_labels(g.tenant, g.flow, g.ancestor_flows) as s(label)))
), requester_labels as (
    delete from recibo.labels where ctid = any(array(
        select (select ctid from recibo.labels
            where label = (E'\n' || r.name || E'\n' || g.flow) collate "C" and execution_id = g.id)
        from deleted_executions g, unnest(array[g.requested_by, g.requested_via]) as r(name) where r.name is not null))
), erased_request_keys as (
    insert into recibo.erased_requests select request_key from deleted_executions where request_key is not null
        and :retention_seconds::float8 = 0
), call_ids as materialized (
    select c.id from unnest(:execution_ids::text[]) as e(id), lateral (
        select id from recibo.calls where id > e.id collate "C" and id < (e.id || '.') collate "C" offset 0) c
), calls as (
    delete from recibo.calls where id = any(array(select id from call_ids))
    returning id, name, case when state <> 'completed' then receipt ->> 'key' end as free_key
), keys as (
    -- Only the keys of effects that were not applied are deleted. The others remain, as digests.
    delete from recibo.business_keys where ctid = any(array(
        select (select ctid from recibo.business_keys where effect = c.name and key = c.free_key collate "C")
        from calls c where free_key is not null))
        and owner_call_id in (select id from calls) and generation = 0
), released_keys as (
    -- A released key keeps its generation. Otherwise its next effect would get the idempotency key of the undone one.
    update recibo.business_keys set owner_call_id = null where ctid = any(array(
        select (select ctid from recibo.business_keys where effect = c.name and key = c.free_key collate "C")
        from calls c where free_key is not null))
        and owner_call_id in (select id from calls) and generation > 0
), labels as (
    delete from recibo.labels where ctid = any(array(
        select (select ctid from recibo.labels where label = (l.key || E'\n' || l.value) collate "C"
            and execution_id = g.id)
        from deleted_executions g, jsonb_each_text(g.labels) l))
), chunks as (delete from recibo.chunks where call_id = any(array(select id from call_ids))
), requests as (delete from recibo.model_requests where call_id = any(array(select id from call_ids))
), decisions as (delete from recibo.decisions where call_id = any(array(select id from call_ids))
), inputs as (delete from recibo.inputs where execution_id = any(:execution_ids::text[])
), events as (delete from recibo.events where execution_id = any(:execution_ids::text[])
), signals as (delete from recibo.signals where execution_id = any(:execution_ids::text[])
), spending as (delete from recibo.spending where execution_id = any(:execution_ids::text[])
), deliveries as (delete from recibo.deliveries where execution_id = any(:execution_ids::text[])
), crons as (delete from recibo.crons where conversation_id = any(:conversation_ids::text[])
), thread_rows as (delete from recibo.threads where conversation_id = any(:conversation_ids::text[])
), runs as (delete from recibo.runs where conversation_id = any(:conversation_ids::text[])
), memories as (delete from recibo.memory_entries where conversation_id = any(:conversation_ids::text[])
), items as (
    -- Store items are meant to outlive conversations, so only erasure deletes them.
    delete from store where :retention_seconds::float8 = 0 and ctid = any(array(
        select (select ctid from store where prefix = w.prefix and key = w.key)
        from recibo.item_writers w
        where conversation_id = any(:conversation_ids::text[]) and not recibo.is_item_held(w.prefix, w.key)))
), writers as (
    -- Erasure removes a whole conversation, so it must also find a turn's items by the labels of the other turns.
    update recibo.item_writers w set labels = merged.labels || w.labels
    from (
        select conversation_id, jsonb_object_agg(l.key, l.value order by g.id) as labels
        from deleted_executions g, jsonb_each(g.labels) l group by conversation_id) merged
    where w.conversation_id = any(:conversation_ids::text[]) and w.conversation_id = merged.conversation_id
        and (:retention_seconds::float8 > 0 or recibo.is_item_held(w.prefix, w.key))
), evicted_entries as (
    update recibo.cache_entries set expires_at = '-infinity' where execution_id = any(:execution_ids::text[])
), own_threads as (
    delete from recibo.subgraph_threads where conversation_id = any(:conversation_ids::text[]) returning thread_id
), threads as materialized (
    -- Retention leaves a subgraph's thread to the last conversation that uses it. A conversation keeps its own thread.
    select unnest(:conversation_ids::text[]) collate "C" as thread_id
    union
    select thread_id from own_threads t
    where (select 1 from recibo.executions where conversation_id = t.thread_id limit 1) is null
        and (:retention_seconds::float8 = 0 or (
            select 1 from recibo.subgraph_threads
            where thread_id = t.thread_id and conversation_id <> all(:conversation_ids::text[]) limit 1) is null)
), blocks as (
    delete from recibo.payload_blocks
    where scope = any(array(select recibo.compute_payload_scope(id) from unnest(:conversation_ids::text[]) as id))
), deleted_checkpoints as (delete from checkpoints where thread_id = any(array(select thread_id collate "default" from threads))
), blobs as (delete from checkpoint_blobs where thread_id = any(array(select thread_id collate "default" from threads))
)
delete from checkpoint_writes where thread_id = any(array(select thread_id collate "default" from threads));

-- name: register_subgraph_threads
insert into recibo.subgraph_threads (conversation_id, thread_id)
select e.conversation_id, r.thread_id
from unnest(:execution_ids::text[], :thread_ids::text[]) as r(execution_id, thread_id),
    lateral (select * from recibo.executions where id = r.execution_id collate "C" offset 0) e
where e.ended_at is null
order by 1, 2 on conflict do nothing;

-- name: register_cache_entry
-- A removal holds the only conflicting lock, so the entry is either registered before it or not at all.
insert into recibo.cache_entries (execution_id, key, expires_at)
select id, :key::text, now() + :ttl_seconds::float8 * interval '1 second'
from recibo.executions where id = :execution_id::text for key share skip locked
on conflict (execution_id, key) do update set expires_at = excluded.expires_at
returning execution_id as id;

-- name: list_evicted_cache_keys
select key from recibo.cache_entries where expires_at = '-infinity' limit :limit::int;

-- name: delete_cache_entries
delete from recibo.cache_entries where ctid = any(array(
    select ctid from recibo.cache_entries
    where expires_at < now() and (expires_at > '-infinity' or key = any(:deleted_keys::text[]))
    order by expires_at limit :limit::int for update skip locked))
returning key;
