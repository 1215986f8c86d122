-- Reads and updates of calls, the outbox, and chunked payloads.
-- An update is computed from an unlocked read and saved in one statement, so a stalled process blocks no other.

-- name: load_calls
select c.id, c.receipt::text, c.version, coalesce(c.queued_at, c.admission_queued_at) is not null as is_queued,
    c.admission_queued_at is not null as is_awaiting_admission, date_part('epoch', c.due_at) as due_at,
    date_part('epoch', c.opened_at) as opened_at,
    date_part('epoch', clock_timestamp()) as now,
    e.ended_at is not null as has_execution_ended, e.requested_by, e.repeated_by,
    e.restores, date_part('epoch', e.created_at) as created_at,
    exists (select from recibo.current_incarnation) as is_incarnation_current,
    case when c.due_at <= clock_timestamp() then
        (select date_part('epoch', lease_until) from recibo.leases where id = c.worker) end as worker_lease_expiry,
    recibo.get_payload_size(c.input) as input_size,
    substring(c.input for 1) = '\xc1' and not recibo.is_payload_reference(c.input) as is_encrypted,
    case when c.id = any(:ids_with_input::text[]) and recibo.get_payload_size(c.input) <= :max_inline_bytes::int
        then c.input end as input,
    c.quarantine ->> 'cause' as quarantine_cause
from recibo.calls c,
lateral (select ended_at, requested_by, repeated_by, restores, created_at from recibo.executions
    where id = left(c.id, 28) limit 1) e
where c.id = any(:ids::text[]);

-- name: save_calls
-- A call is saved only if its version is unchanged and its execution has not ended or reopened since the read.
with change as (
    select * from json_to_recordset(:changes::json) as change(
        id text, execution text, version int, ended boolean, receipt text, state text, wait_reason text, worker text,
        alert boolean, due float8, queued boolean, open boolean, settles boolean, last_event int, start int, size int,
        input_start int, input_size int, reverts boolean)
), locked as (
    select id, events, last_result_position, ended_at is not null as ended from recibo.executions
    where id = any(array(select execution from change)) and (select set_config('lock_timeout', '250ms', true) is not null)
    order by id for no key update
), saved as (
    update recibo.calls c
    set version = c.version + 1, receipt = x.receipt::json, state = x.state, wait_reason = x.wait_reason, worker = x.worker,
        alert = x.alert,
        open_question = case when x.wait_reason in ('approval', 'answer') then recibo.summarize_question(c.id, x.receipt) end,
        due_at = to_timestamp(x.due),
        queued_at = case when x.queued then c.queued_at end,
        admission_queued_at = case when x.queued and c.queued_at is null then coalesce(c.admission_queued_at, now()) end,
        rank = case when c.admission_queued_at is not null or c.fairness_key is null then c.rank end,
        requested = case when x.input_size is null then c.requested else coalesce(c.requested, c.input) end,
        input = coalesce(substring(:payloads::bytea from x.input_start for x.input_size),
            case when x.reverts then c.requested end, c.input),
        position = case when x.settles then nextval('recibo.positions') when not x.open then c.position end,
        settled_at = case when x.settles then now() when not x.open then c.settled_at end,
        output = coalesce(substring(:payloads::bytea from x.start for x.size), c.output)
    from change x join locked l on l.id = x.execution and l.ended = x.ended
    where c.id = x.id and c.id = any(array(select id from change)) and c.version = x.version
    returning c.id, x.execution, x.last_event, l.events as event_offset, l.last_result_position as previous_position,
        c.state, x.open,
        case when x.settles then c.position end as position
), updated_executions as (
    update recibo.executions e
    set events = e.events + s.last_event,
        last_result_position = coalesce(s.position, e.last_result_position),
        runnable = e.runnable or (s.position is not null and e.owner is null and e.status = 'running'
            and e.attention is null and e.turn is not null),
        -- An ended execution continues its undo, or reports to its parent, once it has no open call.
        needs_finalization = e.needs_finalization or (s.closes and e.ended_at is not null
            and (e.undoes or e.parent is not null)),
        -- An execution without a graph has the status of its only call.
        status = case when e.turn is null and e.ended_at is null and s.position is not null then s.state
            else e.status end,
        ended_at = coalesce(e.ended_at, case when e.turn is null and s.position is not null then now() end)
    from (
        select execution, max(last_event) as last_event, max(position) as position, max(state) as state,
            bool_or(not open) as closes
        from saved group by execution) s
    where e.id = s.execution and e.id = any(array(select execution from saved))
    returning e.id, e.owner, e.token, e.runnable, e.needs_finalization, e.turn is null as is_standalone_call
), inserted_events as (
    insert into recibo.events (execution_id, number, type, call_id, detail)
    select s.execution, s.event_offset + r.number, r.type, r.call, r.detail
    from json_to_recordset(:events::json) as r(number int, type text, call text, detail json)
    join saved s on s.id = r.call
)
select s.id, s.position, s.previous_position, w.owner, w.token, w.runnable, w.needs_finalization, w.is_standalone_call,
    date_part('epoch', now()) as now
from saved s join updated_executions w on w.id = s.execution
where case when :blocks::text = '[]' then true
    else (select recibo.insert_payload_blocks(:blocks::text, :payloads::bytea, array(select id from saved))) end
order by s.position;

-- name: get_due_work
select array(
    -- A timer must not settle before a wait of its execution that was due earlier, because it may be that wait's timeout.
    (select id from (
        select id, receipt, due_at, min(due_at) filter (where wait_reason in ('signal', 'child', 'key'))
            over (partition by left(id, 28)) as earliest_wait_due_at
        from (select id, receipt, wait_reason, due_at from recibo.calls where due_at <= now()
            order by due_at limit :limit::int) oldest) due
    where case when earliest_wait_due_at < due_at then receipt ->> 'kind' is distinct from 'timer' else true end)
    union
    -- Calls that wait for a business key whose owner has settled.
    (select c.id from recibo.calls c
    where c.wait_reason = 'key' and c.due_at is null and c.quarantine is null and c.receipt ->> 'key' is not null and (
        select k.undone or h.id = c.id or (h.settled_at is not null and not recibo.is_provisional(h, c.id))
        from recibo.business_keys k join recibo.calls h on h.id = k.owner_call_id
        where k.effect = c.name and k.key = c.receipt ->> 'key') is not false
    limit :limit::int)
    union
    -- Calls without a key that wait for the earlier call whose result they reuse.
    (select c.id from recibo.calls c
    where c.wait_reason = 'key' and c.due_at is null and c.quarantine is null and c.receipt ->> 'key' is null and (
        select recibo.must_wait_for(h, c.id) from recibo.calls h
            where h.id = (c.receipt ->> 'shares') collate "C") is not true
    limit :limit::int)) as call_ids,
    array(select id from recibo.executions where needs_finalization limit :limit::int) as unfinalized_ids,
    array(select id from recibo.executions where due_at <= now() and ended_at is null order by due_at limit :limit::int)
        as execution_ids,
    array(select name from unnest(:capabilities::text[]) as n(name) where (
        select 1 from recibo.calls c where c.name = n.name collate "C"
            and admission_queued_at is not null limit 1) = 1) as backlogged_capabilities,
    date_part('epoch', least(
        (select min(due_at) from recibo.calls where due_at > now()),
        (select min(due_at) from recibo.executions where due_at > now()
            and ended_at is null)) - now()) as seconds_until_next;

-- name: list_open_calls
select id from recibo.calls where id > :execution_id::text and id < :execution_id::text || '.' and settled_at is null;

-- name: list_queue_ages
select name, (select date_part('epoch', min(queued_at)) from recibo.calls c where c.name = n.name collate "C"
    and queued_at is not null) as oldest_queued_at, date_part('epoch', now()) as now
from unnest(:names::text[]) as n(name);

-- name: requeue_calls
update recibo.calls set queued_at = now()
where id = any(array(
    select id from recibo.calls where name = :name::text and queued_at < to_timestamp(:queued_before::float8)
    order by queued_at limit :limit::int for no key update skip locked))
returning id, receipt::text, date_part('epoch', now()) as now;

-- name: list_abandoned_delegations
select c.id from recibo.calls c
where c.id = any(:ids::text[]) and c.name = :name::text and c.settled_at is not null
    and c.receipt ->> 'kind' = 'delegation';

-- name: list_unconfirmed_grants
-- A younger grant may be in transit. After a restore, the worker may have run an attempt of which it has no record.
select c.id, c.receipt #>> '{attempts,-1,token}' as token from recibo.calls c
where c.name = :name::text and c.worker = :worker::text and c.id not in (select unnest(:running_ids::text[]))
    and c.opened_at < now() - interval '1 second' and c.receipt #>> '{attempts,-1,direct}' = 'true'
    and c.receipt #>> '{attempts,-1,token}' ~ '^[0-9a-f]{16,64}$'
    and (select restores from recibo.executions where id = left(c.id, 28)) is null
    and exists (select from recibo.current_incarnation)
limit :limit::int;

-- name: get_call_input
select input from recibo.calls where id = :id::text;

-- name: read_input_chunk
-- An encrypted input has one segment for each chunk, and a segment is slightly longer than its chunk.
select case when recibo.is_payload_reference(input)
    then recibo.slice_payload_reference(input, :chunk_index::int * :chunk_size::int, :chunk_size::int)
    else substring(input from :chunk_index::int * size + 1 for size) end as data
from recibo.calls,
lateral (select case when substring(input for 1) = '\xc1' then :encrypted_chunk_size::int
    else :chunk_size::int end as size) segment
where id = :id::text;

-- name: save_output_chunk
insert into recibo.chunks (call_id, token, start, data) values (:call_id::text, :token::text, :offset::int, :data::bytea)
on conflict do nothing;

-- name: list_output_chunks
select data from recibo.chunks where call_id = :call_id::text and token = :token::text order by start;

-- name: delete_obsolete_chunks
-- A settled call keeps its chunks while an attempt with an unknown outcome may still report success.
delete from recibo.chunks where ctid = any(array(
    select ctid from recibo.chunks k
    where at < now() - interval '1 day' or (
        select settled_at is not null and strpos(receipt::text, '"unknown"') = 0 from recibo.calls where id = k.call_id)
    for update skip locked));
