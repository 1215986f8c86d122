-- The leases of orchestrators and workers.

-- name: renew_lease
-- A lease is renewed five times in its duration. An orchestrator that misses two renewals gets no eager start.
insert into recibo.leases (id, serves, lease_until, start_token, start_until)
values (:id::text, :serves::text[], clock_timestamp() + :lease_seconds::float8 * interval '1 second',
    :start_token::text, clock_timestamp() + :lease_seconds::float8 * interval '0.4 seconds')
on conflict (id) do update
set lease_until = excluded.lease_until, start_token = excluded.start_token, start_until = excluded.start_until
returning date_part('epoch', now()) as now;

-- name: save_worker_health
update recibo.leases set overdue_count = :overdue_count::int, is_stalled = :is_stalled::boolean
where id = :id::text and (overdue_count, is_stalled) <> (:overdue_count::int, :is_stalled::boolean);

-- name: release_expired_executions
-- The holder of a locked lease can't renew it, so its expiry is no evidence of a failure.
with released_executions as (
    update recibo.executions set owner = null, token = null, runnable = true, events = events + 1,
        takeovers = takeovers + 1
    where id = any(array(
        select id from recibo.executions where owner = any(array(
            select id from recibo.leases l
            where lease_until < now() and exists (select from recibo.executions where owner = l.id)
            for no key update skip locked))
        for no key update skip locked))
    returning id, events
), deleted_leases as (
    delete from recibo.leases where id = any(array(
        select id from recibo.leases m
        where lease_until < now() - interval '10 minutes' and not exists (select from recibo.executions where owner = m.id)
        for update skip locked))
)
insert into recibo.events (execution_id, number, type) select id, events, 'execution.taken_over' from released_executions
returning execution_id;
