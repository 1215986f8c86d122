-- Cron schedules.

-- name: remove_undeclared_schedules
-- A removed schedule keeps its row for a day, so that a rollback restores its pause and its last execution.
with deleted as (
    delete from recibo.schedules where removed_at < now() - interval '1 day'
)
update recibo.schedules set removed_at = now() where name <> all(:names::text[]) and removed_at is null;

-- name: register_schedule
-- After a short removal, such as a restart of the new release's ledgers during a rollout, a due firing still happens.
insert into recibo.schedules as s (name, schedule, next_at) values (:name::text, :schedule::json,
    to_timestamp(:next_at::float8))
on conflict (name) do update set schedule = excluded.schedule, removed_at = null, next_at = case
    when (s.schedule ->> 'cron', s.schedule ->> 'timezone') = (excluded.schedule ->> 'cron',
        excluded.schedule ->> 'timezone')
        and (s.removed_at is null or s.removed_at > now() - interval '10 minutes')
    then s.next_at else excluded.next_at end;

-- name: get_current_time
select date_part('epoch', now()) as now;

-- name: list_schedules
select name, schedule::text, paused, next_at, last_execution, skipped_count, last_skipped_at,
    date_part('epoch', now()) as now
from recibo.schedules where removed_at is null order by name;

-- name: lock_due_schedule
-- A firing that was due before a restore may have run and been lost.
select schedule::text, date_part('epoch', next_at) as due_at, date_part('epoch', now()) as now,
    (select id from recibo.executions where id = s.last_execution) as last_execution,
    (select id from recibo.executions where id = s.last_execution and ended_at is null) as running_execution,
    date_part('epoch', next_at) < (select restored_at from recibo.incarnation where id = 1) as is_before_restore
from recibo.schedules s where name = :name::text and next_at <= now() and not paused and removed_at is null
    and exists (select from recibo.current_incarnation)
for no key update of s skip locked;

-- name: advance_schedule
update recibo.schedules set next_at = to_timestamp(:next_at::float8),
last_execution = coalesce(:execution_id::text, last_execution),
    skipped_count = skipped_count + :skipped_count::int,
    last_skipped_at = case when :skipped_count::int > 0 then now() else last_skipped_at end
where name = :name::text;

-- name: set_schedule_paused
update recibo.schedules set paused = :paused::boolean, next_at = case when paused then to_timestamp(:next_at::float8)
    else next_at end
where name = :name::text;
