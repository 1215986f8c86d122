-- The runs of the Agent Server API.

-- name: insert_run
-- The commit is asynchronous, because the commit of the run's execution or answer follows it in the log.
with first_run as (
    insert into recibo.runs (conversation_id, execution_id, segment, created_at)
    select :conversation_id::text, :execution_id::text, 0, recibo.get_id_time(:execution_id::text) where :segment::int = 1
    on conflict do nothing
), updated_thread as (
    update recibo.threads set metadata = metadata || :thread_metadata::jsonb, updated_at = now()
    where conversation_id = :conversation_id::text and not :is_stateless::boolean
)
insert into recibo.runs (conversation_id, execution_id, segment, first_event, is_stateless, details, webhook_due_at)
select :conversation_id::text, :execution_id::text, :segment::int, :first_event::int, :is_stateless::boolean, :details::bytea,
    case when :has_webhook::boolean then now() + interval '1 second' end
where set_config('synchronous_commit', 'off', true) is not null
on conflict do nothing
returning created_at;

-- name: delete_run
delete from recibo.runs
where conversation_id = :conversation_id::text and execution_id = :execution_id::text and segment = :segment::int;

-- name: mark_run_deleted
insert into recibo.runs (conversation_id, execution_id, segment, is_deleted)
values (:conversation_id::text, :execution_id::text, :segment::int, true)
on conflict (conversation_id, execution_id, segment) do update set is_deleted = true, details = null, webhook_due_at = null;

-- name: list_thread_questions
with recursive family(id, checkpoint_id) as (
    select id, null::text from recibo.executions where conversation_id = :conversation_id::text
    union all
    select e.id, coalesce(f.checkpoint_id, (select step from recibo.calls where id = e.parent))
    from family f, lateral (select id, parent from recibo.executions where parent > f.id and parent < f.id || '.' offset 0) e
)
select c.id as call_id, coalesce(f.checkpoint_id, c.step) as checkpoint_id
from family f,
lateral (select distinct call_id from recibo.expanded_events where execution_id = f.id and type = 'question.opened') v,
lateral (select id, name, step from recibo.calls where id = v.call_id collate "C" offset 0) c
where c.name <> :excluded_name::text;

-- name: list_runs
select e.id as execution_id, coalesce(r.segment, 0) as segment, e.flow, s.status, e.status as execution_status, r.details,
    coalesce(r.created_at, e.created_at) as created_at,
    coalesce(n.created_at, e.ended_at, r.created_at, e.created_at) as updated_at,
    e.error::text, e.attention::text, coalesce(r.first_event, 0) as first_event, n.first_event as last_event,
    e.fingerprint <> '' as has_started, e.owner is not null as is_resident,
    -- An acquisition writes its own event, which is never part of a batch.
    case when :execution_id::text is not null then array(
        select number from recibo.events
        where execution_id = e.id and number > coalesce(r.first_event, 0) and type = 'execution.resumed') end
        as resumed_attempts
from recibo.executions e
left join lateral (select * from recibo.runs where conversation_id = e.conversation_id and execution_id = e.id offset 0) r
    on true
left join lateral (
    select * from recibo.runs
    where conversation_id = e.conversation_id and execution_id = e.id and segment = r.segment + 1 offset 0) n on true,
lateral (select case when n.segment is not null then 'interrupted'
    -- An eager start stays queued until its first commit.
    else recibo.get_run_status(e.id, case when e.owner is null then e.status else 'running' end, e.attention, e.error)
    end as status offset 0) s
where e.id = any(array(
        select id from recibo.executions where conversation_id = :conversation_id::text and :execution_id::text is null
        union all
        select :execution_id::text))
    and e.conversation_id || '' = :conversation_id::text and e.turn is not null and r.is_deleted is not true
    and not (e.is_rolled_back or e.is_state_update)
    and (:segment::int is null or coalesce(r.segment, 0) = :segment::int)
    and (:status::text is null or s.status = :status::text)
    and (e.id, coalesce(r.segment, 0)) > (:after_execution_id::text collate "C", :after_segment::int)
order by case when :is_descending::boolean then e.id end desc, case when :is_descending::boolean then r.segment end desc,
    e.id, r.segment
offset :offset::int limit :limit::int;

-- name: list_unfinished_executions
select e.id,
    recibo.get_run_status(e.id, case when e.owner is null then e.status else 'running' end, e.attention, e.error) as run_status,
    e.attention::text, e.events,
    e.owner is not null as is_resident, e.undoes, e.tenant, e.flow, e.ancestor_flows, e.requested_by, e.requested_via,
    coalesce((select max(segment) from recibo.runs where conversation_id = e.conversation_id and execution_id = e.id), 0)
        as segment
from recibo.executions e
where e.conversation_id = :conversation_id::text and e.ended_at is null and e.turn > coalesce((
    select max(turn) from recibo.executions where conversation_id = :conversation_id::text and status = 'completed'), -1)
order by e.turn;

-- name: list_active_conversations
select distinct e.conversation_id,
    coalesce((select thread_id from recibo.threads where conversation_id = e.conversation_id), e.conversation_id) as thread_id
from recibo.executions e
where e.status in ('queued', 'running') and e.tenant is not distinct from :tenant::text
    and recibo.is_in_scope(:scope::jsonb, e.tenant, e.flow, e.ancestor_flows, e.requested_by, e.requested_via)
    and exists (select from recibo.runs where conversation_id = e.conversation_id and execution_id = e.id offset 0);

-- name: get_context
select context from recibo.inputs where execution_id = :execution_id::text;

-- name: update_context
update recibo.inputs set context = :context::bytea where execution_id = :execution_id::text;

-- name: claim_webhooks
-- A run whose execution was never inserted is claimed after a minute, so that its webhook is dropped.
update recibo.runs set webhook_due_at = now() + :lease_seconds::float8 * interval '1 second'
where ctid = any(array(
    select r.ctid from recibo.runs r
    where r.webhook_due_at <= now() and coalesce((
        select recibo.get_run_status(e.id, e.status, e.attention, e.error) not in ('pending', 'running') or exists (
            select from recibo.runs where conversation_id = r.conversation_id and execution_id = r.execution_id
                and segment > r.segment)
        from recibo.executions e where e.id = r.execution_id), r.created_at < now() - interval '1 minute')
    order by r.webhook_due_at limit :limit::int for no key update skip locked))
returning conversation_id, execution_id, segment, webhook_failures,
    coalesce((select thread_id from recibo.threads t where t.conversation_id = runs.conversation_id), conversation_id) as thread_id;

-- name: schedule_webhook
update recibo.runs
set webhook_due_at = now() + :delay_seconds::float8 * interval '1 second', webhook_failures = :failure_count::int
where conversation_id = :conversation_id::text and execution_id = :execution_id::text and segment = :segment::int;
