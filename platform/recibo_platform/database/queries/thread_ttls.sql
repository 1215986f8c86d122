-- The time to live of threads.

-- name: set_thread_ttl
insert into recibo.thread_ttls (conversation_id, ttl_minutes, check_at)
select conversation_id, :ttl_minutes::float8,
    case when :expires::boolean then now() + :ttl_minutes::float8 * interval '1 minute' end
from recibo.threads where conversation_id = :conversation_id::text
on conflict (conversation_id) do update set ttl_minutes = excluded.ttl_minutes, check_at = excluded.check_at;

-- name: get_thread_ttl
select ttl_minutes, check_at is not null as expires from recibo.thread_ttls where conversation_id = :conversation_id::text;

-- name: list_due_threads
select conversation_id from recibo.thread_ttls where check_at <= now() order by check_at limit :limit::int;

-- name: expire_threads
-- An execution that has not ended counts as current activity.
with due as (
    select l.conversation_id, l.ttl_minutes * interval '1 minute' + greatest(t.updated_at, e.active_at) as expires_at,
        e.active_at is null as is_empty
    from recibo.thread_ttls l,
        lateral (select updated_at from recibo.threads where conversation_id = l.conversation_id offset 0) t,
        lateral (
            select max(coalesce(ended_at, now())) as active_at from recibo.executions
            where conversation_id = l.conversation_id) e
    where l.conversation_id = any(:conversation_ids::text[]) and l.check_at <= now()
), rescheduled as (
    update recibo.thread_ttls l set check_at = (
        select case when expires_at > now() then expires_at else now() + interval '1 hour' end
        from due where conversation_id = l.conversation_id)
    where conversation_id = any(array(select conversation_id from due where expires_at > now() or not is_empty))
), hidden as (
    update recibo.threads set deleted_at = coalesce(deleted_at, now())
    where conversation_id = any(array(select conversation_id from due where expires_at <= now() and not is_empty))
), deleted as (
    delete from recibo.threads
    where conversation_id = any(array(select conversation_id from due where expires_at <= now() and is_empty))
), deleted_crons as (
    delete from recibo.crons
    where conversation_id = any(array(select conversation_id from due where expires_at <= now()))
)
select conversation_id, recibo.has_effects(conversation_id) as has_effects
from due where expires_at <= now() and not is_empty;

-- name: delete_thread_ttls
delete from recibo.thread_ttls where conversation_id = any(:conversation_ids::text[]);

-- name: apply_default_ttl
with expired as (
    select c.id, recibo.has_effects(c.id) as has_effects
    from unnest(:conversation_ids::text[]) as c(id)
    left join lateral (select * from recibo.threads where conversation_id = c.id collate "C" offset 0) t on true,
    lateral (
        select max(coalesce(ended_at, now())) as active_at, min(parent) as parent from recibo.executions
        where conversation_id = c.id collate "C") e
    where greatest(t.updated_at, e.active_at) < now() - :ttl_seconds::float8 * interval '1 second'
        and (t.deleted_at is not null
            or (select 1 from recibo.thread_ttls where conversation_id = c.id collate "C") is null)
        and (t.conversation_id is not null
            or (select 1 from recibo.runs where conversation_id = c.id collate "C" limit 1) is not null
            or e.parent is not null and (select 1 from recibo.executions where id = left(e.parent, 28)) is null)
), hidden as (
    update recibo.threads set deleted_at = now()
    where conversation_id = any(array(select id from expired where has_effects)) and deleted_at is null
)
select id as conversation_id from expired where not has_effects;

-- name: delete_unused_threads
delete from recibo.threads where conversation_id = any(array(
    select conversation_id from recibo.threads t
    where deleted_at is null and updated_at < now() - :ttl_seconds::float8 * interval '1 second'
        and (select 1 from recibo.executions where conversation_id = t.conversation_id limit 1) is null
        and (select 1 from recibo.thread_ttls where conversation_id = t.conversation_id) is null
    order by updated_at limit :limit::int))
returning conversation_id;
