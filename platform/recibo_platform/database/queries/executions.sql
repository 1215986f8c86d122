-- Starting, ending and reopening executions.
-- Locks are always taken in this order: conversation, execution, calls.

-- name: insert_executions
with request as (
    select *, coalesce(to_timestamp(at), now() + delay * interval '1 second') as start_at
    from json_to_recordset(:requests::json) as request(
        id text, conversation_id text, turn int, flow text collate "C", status text, runnable boolean, token text,
        labels jsonb, requested_by text, request_key text, request_digest text, traceparent text, tracestate text,
        priority smallint, fairness_key text collate "C", at float8, delay float8, deadline float8, start int, size int,
        streamed boolean, requested_via text, context_start int, context_size int, eager boolean, tenant text,
        ancestor_flows text[], requester_display_name text, repeated_by text[])
), hosts as materialized (
    -- The owner of a flow's eager starts. There is none while executions of the flow wait, so that none is overtaken.
    select * from (select distinct flow from request where eager) f, lateral (
        select l.id as owner, l.start_token, g.fingerprint, g.version
        from recibo.graphs g join recibo.leases l on '+' || g.fingerprint = any(l.serves)
        where g.fingerprint = any(array(select fingerprint from recibo.offered)) and g.flow = f.flow
            and l.start_token is not null and l.start_until > now()
            and not exists (select from recibo.executions where runnable and flow = f.flow and fingerprint = '')
        order by random() limit 1) h
), accepted as (
    insert into recibo.executions (
        id, conversation_id, turn, flow, status, runnable, owner, token, labels, requested_by, request_key, request_digest,
        requested_via, traceparent, tracestate, priority, fairness_key, streamed, rank, start_at, deadline, due_at,
        tenant, ancestor_flows, requester_display_name, repeated_by)
    select id, conversation_id, turn, r.flow, status, runnable and start_at is null and h.owner is null, h.owner,
        coalesce(h.start_token, token), labels, requested_by, request_key, request_digest, requested_via, traceparent,
        tracestate, priority, fairness_key, streamed,
        -- Rank it after the waiting executions with its fairness key, or else near the front. This gives round-robin order.
        case when fairness_key is null then 0 else row_number() over (partition by r.flow, priority, fairness_key
            order by id) + greatest(
            0,
            (select min(rank) from recibo.executions e
            where runnable and fingerprint = '' and e.flow = r.flow and e.priority = r.priority),
            (select max(rank) from recibo.executions e
            where runnable and fingerprint = '' and e.fairness_key = r.fairness_key and e.flow = r.flow
                and e.priority = r.priority)) end,
        start_at,
        greatest(start_at, now()) + deadline * interval '1 second',
        coalesce(start_at, now() + deadline * interval '1 second'),
        tenant, ancestor_flows, requester_display_name, repeated_by
    from request r left join hosts h on r.eager and h.flow = r.flow
    where (select 1 from recibo.erased_requests where request_key = r.request_key collate "C") is null
    order by request_key
    on conflict do nothing
    returning id, flow, labels, requested_by, requested_via, owner, deadline, tenant, ancestor_flows
), inserted_labels as (
    insert into recibo.labels (label, execution_id)
    select l.key || E'\n' || l.value, a.id from accepted a, jsonb_each_text(a.labels) l
    union all
    select E'\n' || requested_by || E'\n' || flow, id from accepted
    union all
    select E'\n' || requested_via || E'\n' || flow, id from accepted where requested_via <> requested_by
    union all
    select recibo.list_scope_labels(tenant, flow, ancestor_flows), id from accepted
    where tenant is not null or ancestor_flows is not null
), inserted_inputs as (
    insert into recibo.inputs (execution_id, input, context)
    select id, substring(:payloads::bytea from r.start for r.size),
        substring(:payloads::bytea from context_start for context_size)
    from request r join accepted using (id)
), inserted_events as (
    insert into recibo.events (execution_id, number, type, detail)
    select id, 1, 'execution.accepted', json_build_object('by', r.requested_by) from request r join accepted using (id)
)
select a.id, h.owner, h.start_token, h.fingerprint, h.version, date_part('epoch', now()) as created_at,
    date_part('epoch', a.deadline) as deadline,
    case when a.owner is not null then (select written_by from recibo.current_incarnation) end as incarnation
from accepted a left join hosts h on a.owner is not null and h.flow = a.flow
where case when :blocks::text = '[]' then true
    else (select recibo.insert_payload_blocks(:blocks::text, :payloads::bytea, array(select id from accepted))) end;

-- name: find_execution_by_request_key
select id, request_digest from recibo.executions where request_key = :key::text
union all
select null, null from recibo.erased_requests where request_key = :key::text;

-- name: lock_conversation
select pg_advisory_xact_lock(hashtextextended(:conversation_id::text, 7265)) as lock;

-- name: mark_latest_turn_followed
-- A completed turn is neither finalized again nor retried, so an update would only leave a dead row version.
with latest as (
    select id, flow, turn, tenant, ancestor_flows, requested_by, requested_via from recibo.executions
    where conversation_id = :conversation_id::text
        and turn = (select max(turn) from recibo.executions where conversation_id = :conversation_id::text)
), marked as (
    update recibo.executions set followed = true where id = (select id from latest) and status || '' <> 'completed'
)
select flow, turn, tenant, ancestor_flows, requested_by, requested_via, exists (
    select from recibo.executions
    where conversation_id = :conversation_id::text and turn = e.turn - :max_waiting_turns::int + 1
        and ended_at is null) as is_queue_full
from latest e;

-- name: list_unfinished_turns
select id, requested_by from recibo.executions
where conversation_id = :conversation_id::text and ended_at is null and turn > coalesce((
    select max(turn) from recibo.executions where conversation_id = :conversation_id::text and status = 'completed'), -1)
order by turn;

-- name: list_receipts
select id, receipt::text from recibo.calls where id > :id::text and id < :id::text || '.' order by id;

-- name: promote_next_turn
update recibo.executions e
set runnable = true, heads = coalesce((
    select heads from recibo.executions
    where conversation_id = e.conversation_id and turn < e.turn and status = 'completed' order by turn desc limit 1), '{}')
where status = 'queued' and not runnable and owner is null and (start_at > now()) is not true and id = (
    select id from recibo.executions
    where conversation_id = :conversation_id::text and ended_at is null and turn > coalesce((
        -- Turns run in order, so no turn before the last completed one is unfinished.
        select max(turn) from recibo.executions where conversation_id = :conversation_id::text
            and status = 'completed'), -1)
    order by turn limit 1)
returning id;

-- name: lock_execution
select e.status, e.conversation_id, e.turn, e.followed, e.owner, e.error::text, e.attention::text, e.ended_at,
    e.undoes, e.undoing, e.superseded, e.orphaned, e.parent, e.traceparent, e.tracestate, e.requested_by, e.events
from recibo.executions e where id = :id::text for no key update;

-- name: get_execution_links
select conversation_id, ended_at, parent, origin from recibo.executions where id = :id::text;

-- name: insert_event
with numbered as (update recibo.executions set events = events + 1 where id = :id::text returning id, events)
insert into recibo.events (execution_id, number, type, detail) select id, events, :type::text, :detail::json from numbered;

-- name: cancel_execution
update recibo.executions
set status = 'cancelled', ended_at = now(), runnable = false, owner = null, token = null, attention = null,
    needs_finalization = true, error = :error::json
where id = :id::text;

-- name: reopen_execution
update recibo.executions
set status = 'running', ended_at = null, runnable = true, attention = null, error = null, needs_finalization = false,
    released = released || :released_call_ids::text[],
    deadline = case when deadline > now() then deadline end, due_at = case when deadline > now() then deadline end
where id = :id::text;

-- name: list_calls_to_reopen
-- Only calls whose task runs again qualify: after an error handler has consumed a failure, no task would read a success.
-- A failure that followed a cause is reopened too, unless a later call might be its fallback.
with step as materialized (
    select c.id, c.state, c.position, c.done, c.opened_at, c.settled_at
    from recibo.executions e join recibo.calls c on c.id > e.id and c.id < e.id || '.'
    where e.id = :id::text and c.step = e.heads ->> ''
)
select id from step where not done and (state = 'cancelled' or id = any(:causes::text[]) or (
    state = 'failed' and settled_at >= (select max(opened_at) from step)
    and position > (select min(position) from step where id = any(:causes::text[]))));

-- name: mark_finalized
update recibo.executions set needs_finalization = false where id = :id::text and ended_at = :ended_at::timestamptz;

-- name: count_backlog
select (select count(*) from (select from recibo.executions where runnable limit :limit::int) e)
    + (select count(*) from (select from recibo.calls where queued_at is not null limit :limit::int) c)
    + (select count(*) from (select from recibo.calls where admission_queued_at is not null limit :limit::int) l) as backlog;

-- name: start_delayed_executions
-- The caller cancels those that are orphaned or past their deadline, and passes later turns to `promote_next_turn`.
with locked as (
    select id from recibo.executions
    where id = any(:ids::text[]) and due_at <= now() and ended_at is null order by id for no key update
), started as (
    update recibo.executions set due_at = deadline, runnable = runnable or (status = 'queued' and turn = 0)
    where id = any(array(select id from locked)) and not orphaned and turn = 0 and (deadline <= now()) is not true
)
select id, conversation_id, turn, orphaned, deadline <= now() as is_past_deadline from recibo.executions
where id = any(array(select id from locked));

-- name: clear_start_delay
update recibo.executions set due_at = deadline where id = :id::text and not orphaned;
