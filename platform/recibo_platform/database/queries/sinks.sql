-- Event sinks and their outbox.

-- name: register_sink
-- Only the active release replaces them, so that a restart of an older release loses no event.
insert into recibo.sinks as s (name, types) values (:name::text, :types::text[])
on conflict (name) do update set types = case when :replace::boolean then excluded.types else s.types end, seen_at = now();

-- name: delete_undeclared_sinks
-- The delay lets old and new workspaces run concurrently.
with refreshed as (
    update recibo.sinks set seen_at = now() where name = any(:names::text[])
), deleted as (
    delete from recibo.sinks where name <> all(:names::text[]) and seen_at < now() - interval '1 day' returning name
)
delete from recibo.deliveries where sink = any(array(select name from deleted));

-- name: lease_deliveries
with oldest as (
    select execution_id, number from recibo.deliveries d
    where sink = :sink::text and due_at <= now() and number = (
        select min(number) from recibo.deliveries where execution_id = d.execution_id and sink = d.sink)
    order by due_at limit :limit::int for no key update skip locked
), named as (
    select execution_id, number from recibo.deliveries
    where execution_id = :execution_id::text and sink = :sink::text and number = :number::int and due_at <= now()
    for no key update skip locked
), leased as (
    update recibo.deliveries d set due_at = now() + :lease_seconds::float8 * interval '1 second'
    from (table oldest union all table named) f
    where d.execution_id = f.execution_id and d.sink = :sink::text and d.number = f.number
    returning d.execution_id, d.number, d.failures
)
select h.execution_id, h.number, h.failures, v.at, v.type, v.call_id, v.detail::text, e.conversation_id, e.flow,
    e.labels::text
from leased h,
lateral (
    select * from recibo.expanded_events
    where execution_id = h.execution_id and number = h.number and row_number = (
        select min(number) from recibo.events where execution_id = h.execution_id and number >= h.number) offset 0) v,
lateral (select * from recibo.executions where id = h.execution_id offset 0) e;

-- name: complete_delivery
delete from recibo.deliveries d
where execution_id = :execution_id::text and sink = :sink::text and number = :number::int
    and set_config('synchronous_commit', 'off', true) is not null and set_config('lock_timeout', '250ms', true) is not null
returning (
    select min(number) from recibo.deliveries where execution_id = d.execution_id and sink = d.sink
        and number > d.number) as next_number;

-- name: postpone_deliveries
update recibo.deliveries
set due_at = now() + :delay_seconds::float8 * interval '1 second', failures = failures + (number = :number::int)::int,
    error = case when number = :number::int then :error::text end
where execution_id = :execution_id::text and sink = :sink::text and set_config('lock_timeout', '250ms', true) is not null;

-- name: list_sink_statuses
select s.name, d.waiting, d.error from recibo.sinks s,
lateral (select count(*) as waiting, max(error) as error from recibo.deliveries where sink = s.name) d
order by s.name;
