-- Reads across an execution's ancestors and descendants, for streams and the A2A and MCP endpoints.

-- name: list_ancestors
with recursive ancestry as (
    select id, flow, parent, depth from recibo.executions where id = :id::text
    union all
    select p.* from ancestry l, lateral (
        select id, flow, parent, depth from recibo.executions where id = left(l.parent, 28) offset 0) p
)
select id, flow from ancestry order by depth;

-- name: list_descendants_with_questions
with recursive awaited(id) as (
    select :id::text collate "C"
    union all
    select e.id from awaited a,
    lateral (select id from recibo.calls where wait_reason = 'child' and id > a.id and id < a.id || '.' offset 0) c,
    lateral (select id from recibo.executions where parent = c.id offset 0) e
)
select a.id from awaited a, lateral (
    select from recibo.calls where wait_reason in ('approval', 'answer') and id > a.id and id < a.id || '.' limit 1) q
where a.id <> :id::text order by a.id limit :limit::int;

-- name: get_event_count
select events from recibo.executions where id = :id::text;

-- name: list_question_events
with recursive family(id) as (
    select :id::text collate "C"
    union all
    select c.id from family f, lateral (
        select id from recibo.executions where parent > f.id and parent < f.id || '.' offset 0) c
)
select v.number, v.type, v.call_id, v.detail::text
from family f, lateral (
    -- An event has the start time of its transaction, so only numbers order the events of one execution.
    select *, max(at) over (order by number) as since from recibo.expanded_events
    where execution_id = f.id and type in ('question.opened', 'question.voted', 'question.answered')) v
order by v.since, f.id, v.number;

-- name: list_changed_timelines
select list_index::int - 1 as list_index, coalesce(e.revision, 'deleted') as revision, e.has_ended is true as has_ended
from unnest(string_to_array(:ids::text, ','), string_to_array(:revisions::text, ','))
    with ordinality as watched(id, revision, list_index)
left join lateral (
    -- An ended execution's timeline becomes complete at its finalization or at its last call's result.
    select case when ended_at is null then events::text
        else concat_ws(' ', events, needs_finalization, last_result_position) end as revision,
        ended_at is not null as has_ended
    from recibo.executions where id = watched.id collate "C" offset 0) e on true
where coalesce(e.revision, 'deleted') <> watched.revision;

-- name: list_changed_trees
select list_index::int - 1 as list_index, coalesce(e.revision, 'deleted') as revision, e.has_ended is true as has_ended
from unnest(string_to_array(:ids::text, ','), string_to_array(:revisions::text, ','))
    with ordinality as watched(id, revision, list_index)
left join lateral (
    select concat_ws(' ', r.events, r.status, r.runnable, r.owner is null, r.attention is null,
        -- These two determine whether an orchestrator can run the execution.
        r.fingerprint = any(array(select unnest(serves) from recibo.leases where lease_until > now())),
        r.fingerprint = any(array(select fingerprint from recibo.flows)),
        case when exists (select from recibo.calls where wait_reason = 'child' and id > r.id and id < r.id || '.') then (
            with recursive awaited(id, events) as (
                select r.id, 0
                union all
                select d.id, d.events from awaited a,
                lateral (
                    select id from recibo.calls where wait_reason = 'child' and id > a.id and id < a.id || '.' offset 0) c,
                lateral (select id, events from recibo.executions where parent = c.id offset 0) d
            )
            select concat_ws(' ', count(*), sum(events)) from awaited) end) as revision,
        r.ended_at is not null as has_ended
    from recibo.executions r where r.id = watched.id collate "C" offset 0) e on true
where coalesce(e.revision, 'deleted') <> watched.revision;

-- name: list_tasks
-- A2A requires the total, so this reads every execution of the flow.
with recursive blocked(id) as (
    select left(id, 28) from recibo.calls where wait_reason in ('approval', 'answer') and :state::text is not null
    union
    select left(c.id, 28) from blocked b,
    lateral (select parent from recibo.executions where id = b.id offset 0) e,
    lateral (select id from recibo.calls where id = e.parent and wait_reason = 'child' offset 0) c
), matching as materialized (
    select id, coalesce(ended_at, created_at) as changed_at from recibo.executions e
    where flow || '' = :flow::text
        and recibo.is_in_scope(:scope::jsonb, e.tenant, e.flow, e.ancestor_flows, e.requested_by, e.requested_via)
        and (:conversation_id::text is null or conversation_id = :conversation_id::text)
        and (:changed_since::timestamptz is null or coalesce(ended_at, created_at) >= :changed_since::timestamptz)
        and (:state::text is null or :state::text = case
            when status = 'running' and id in (table blocked) then 'blocked' else status end)
)
select p.id, p.changed_at, t.total_count from (select count(*) as total_count from matching) t
left join (
    select * from matching
    where :cursor_id::text is null or (changed_at, id) < (:cursor_time::timestamptz, :cursor_id::text)
    order by changed_at desc, id desc limit :limit::int) p on true
order by p.changed_at desc, p.id desc;
