-- Signals, and the calls that wait for them.

-- name: list_waits_without_signal
select c.id from recibo.calls c
where c.id = any(:ids::text[]) and (
    select 1 from recibo.signals
    where execution_id = left(c.id, 28) and name = c.name collate "default"
        and (taken_by is null or taken_by = c.id collate "default")
    limit 1) is null;

-- name: take_signal
update recibo.signals set taken_by = :call_id::text
where execution_id = :execution_id::text and name = :name::text and id = (
    select id from recibo.signals
    where execution_id = :execution_id::text and name = :name::text and (taken_by is null or taken_by = :call_id::text)
    order by taken_by is null, id limit 1)
returning payload, format;

-- name: discard_signal
update recibo.signals set taken_by = ''
where execution_id = :execution_id::text and name = :name::text and taken_by = :call_id::text;

-- name: release_signal
with released as (
    update recibo.signals set taken_by = null
    where execution_id = left(:call_id::text, 28) and name = :name::text and taken_by = :call_id::text
    returning id
)
update recibo.calls set due_at = least(due_at, now()), version = version + 1
where wait_reason = 'signal' and id > left(:call_id::text, 28) and id < left(:call_id::text, 28) || '.'
    and name = :name::text
    and exists (select from released);

-- name: list_awaited_schemas
select distinct receipt ->> 'schema' as digest from recibo.calls
where wait_reason = 'signal' and id > :id::text and id < :id::text || '.' and name = :name::text;

-- name: find_signal_by_key
select payload, format from recibo.signals
where execution_id = :id::text and name = :name::text and request_key = :key::text;

-- name: insert_signal
with inserted as (
    insert into recibo.signals (execution_id, name, request_key, payload, format)
    values (:id::text, :name::text, :key::text, :payload::bytea, 2)
)
update recibo.calls set due_at = least(due_at, now()), version = version + 1
where wait_reason = 'signal' and id > :id::text and id < :id::text || '.' and name = :name::text;

-- name: list_signal_recipients
select e.id from recibo.labels l, lateral (select * from recibo.executions where id = l.execution_id offset 0) e
where l.label = :label::text and e.labels @> :labels::jsonb and e.flow = coalesce(:flow::text, e.flow)
    and e.turn is not null
    and recibo.is_in_scope(:scope::jsonb, e.tenant, e.flow, e.ancestor_flows, e.requested_by, e.requested_via)
    and (e.ended_at is null or exists (
        select from recibo.signals
        where execution_id = e.id and name = :name::text and request_key in (:key::text, :legacy_key::text)))
order by l.execution_id limit :limit::int;
