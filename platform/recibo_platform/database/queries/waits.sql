-- The calls that executions wait for.

-- name: list_waits
-- The inner limit bounds the cost of a fan-out. Call ids are hashes, so it takes an arbitrary sample.
select e.id as execution_id, c.name, c.reason, min(c.opened_at) as since,
    min(c.due_at) filter (where c.reason in ('retry', 'timer')) as until
from unnest(:execution_ids::text[]) as e(id), lateral (
    select name, opened_at, due_at, case
        when wait_reason is not null then wait_reason
        when queued_at is null and admission_queued_at is null then
            case when receipt ->> 'kind' = 'timer' then 'timer' else 'retry' end
        when name <> all(array(select unnest(serves) from recibo.leases where lease_until > now())) then 'no_workers'
        when queued_at is null then 'admission'
        else 'busy_workers' end as reason
    from recibo.calls
    where id > e.id collate "C" and id < (e.id || '.') collate "C"
        and (state = 'pending' or wait_reason is not null)
        -- The timer of an `asyncio.timeout` block bounds a wait, and is not one.
        and not (name = 'timeout' and receipt ->> 'kind' = 'timer')
    limit 200) c
group by e.id, c.name, c.reason order by e.id, since, c.name;

-- name: list_waiting_call_ids
select id from recibo.calls
where worker is null and state collate "C" = 'pending' and name = :name::text and id < :before::text
    and wait_reason is null
order by id desc limit :limit::int;
