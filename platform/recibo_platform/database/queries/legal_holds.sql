-- Legal holds. A removal takes the holds' lock in shared mode before it reads them, and a new hold takes it
-- exclusively. A removal therefore either commits before the hold is placed, or sees the hold.

-- name: lock_holds
select case when :is_exclusive::boolean then pg_advisory_xact_lock(7265, 1)
    else pg_advisory_xact_lock_shared(7265, 1) end as lock;

-- name: insert_hold
insert into recibo.legal_holds (tenant, name, labels, execution_id, placed_by)
values (:tenant::text, :name::text, :labels::jsonb, :execution_id::text, :placed_by::text)
on conflict do nothing
returning tenant, name, labels::text, execution_id, placed_by, placed_at;

-- name: list_holds
select tenant, name, labels::text, execution_id, placed_by, placed_at from recibo.legal_holds
where tenant = coalesce(:tenant::text, tenant) and name = coalesce(:name::text, name) order by tenant, name;

-- name: delete_hold
delete from recibo.legal_holds where tenant = :tenant::text and name = :name::text
returning tenant, name, labels::text, execution_id, placed_by, placed_at;

-- name: list_held_conversations
-- A search goes only towards ancestors or only towards descendants, so a hold on one child doesn't cover its siblings.
with recursive relatives (candidate_id, conversation_id, is_ancestor) as (
    select c.id, seed.conversation_id collate "C", is_ancestor
    from unnest(:conversation_ids::text[]) as c(id), unnest(array[true, false]) as is_ancestor, lateral (
        select c.id collate "C" as conversation_id
        union
        select sharer.conversation_id from recibo.subgraph_threads own, lateral (
            select conversation_id from recibo.subgraph_threads where thread_id = own.thread_id offset 0) sharer
        where :is_erasure::boolean and own.conversation_id = c.id collate "C") seed
    where exists (select from recibo.legal_holds)
    union
    select r.candidate_id, next.conversation_id, r.is_ancestor
    from relatives r, lateral (select * from recibo.executions where conversation_id = r.conversation_id offset 0) e,
    lateral (
        select conversation_id from recibo.executions
        where r.is_ancestor and id = any(array[left(e.parent, 28), e.forked_from, e.origin])
        union all
        select conversation_id from recibo.executions where not r.is_ancestor and parent > e.id and parent < e.id || '.'
        union all
        select f.conversation_id from recibo.events v,
        lateral (select * from recibo.executions where id = (v.detail ->> 'fork') collate "C" offset 0) f
        where not r.is_ancestor and v.execution_id = e.id and v.type = 'execution.forked') next
), related_executions as materialized (
    -- Otherwise the planner may read these again for each hold.
    select r.candidate_id, e.id, e.tenant, e.labels
    from relatives r, lateral (select * from recibo.executions where conversation_id = r.conversation_id offset 0) e
)
select distinct e.candidate_id as conversation_id, h.tenant, h.name from related_executions e, recibo.legal_holds h
where h.tenant in ('', e.tenant) and (e.id = h.execution_id or e.labels @> h.labels);
