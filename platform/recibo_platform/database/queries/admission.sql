-- The admission queue in front of each capability's JetStream queue.
-- The JetStream queue is kept short, so that priority, fairness and limits determine the order of calls.

-- name: rank_waiting_calls
-- A call is ranked after the waiting calls with its fairness key, or else near the front. This gives round-robin order.
with unranked as (
    select id, priority, fairness_key from recibo.calls where name = :name::text and admission_queued_at is not null
        and rank is null
    limit :limit::int for no key update skip locked
), last_ranks as materialized (
    select priority, fairness_key, greatest(
        0,
        (select min(rank) from recibo.calls c where name = :name::text and admission_queued_at is not null
            and c.priority = n.priority),
        (select max(rank) from recibo.calls c
        where name = :name::text and admission_queued_at is not null and c.fairness_key = n.fairness_key
            and c.priority = n.priority)) as rank
    from (select distinct priority, fairness_key from unranked) n
)
update recibo.calls c set rank = r.rank
from (
    select id, e.rank + row_number() over (partition by priority, fairness_key order by id) as rank
    from unranked join last_ranks e using (priority, fairness_key)) r
where c.id = r.id and c.id = any(array(select id from unranked))
    and set_config('synchronous_commit', 'off', true) is not null;

-- name: create_throttle
insert into recibo.throttles (name) values (:name::text) on conflict do nothing;

-- name: admit_calls
-- The commit is asynchronous. If it is lost, the calls await admission again, and claims of them are rejected.
with throttle as materialized (
    select version, least(:burst::float8, tokens + date_part('epoch', now() - at) * :rate::float8) as tokens,
        (select count(*) from (
            select from recibo.calls where name = :name::text and queued_at is not null limit 10000) q) as queued,
        -- No worker can claim a locked call, so it takes no part of the window. It still counts toward the limits.
        (select count(*) from unnest(:locked_ids::text[]) as l(id)
        where (select name = :name::text and queued_at is not null from recibo.calls where id = l.id collate "C")) as locked,
        case when :max_concurrency::bigint is not null then
            (select count(*) from recibo.calls where name = :name::text and worker is not null) end as running,
        (select count(*) from recibo.leases where id > :name::text || '/' and id < :name::text || '0'
            and lease_until > now())
            as workers
    from recibo.throttles where name = :name::text and set_config('synchronous_commit', 'off', true) is not null
), candidates as materialized (
    select id from recibo.calls where name = :name::text and admission_queued_at is not null
    order by priority desc, rank, id
    limit coalesce((
        select greatest(0, least(
            1000, :slots_per_worker::int * greatest(workers, 1) - queued + locked,
            :max_concurrency::bigint - running - queued, floor(:burst::float8) - queued, floor(tokens)))::int
        from throttle), 0)
    for no key update skip locked
), updated_throttle as (
    update recibo.throttles t
    set version = t.version + 1, tokens = coalesce(s.tokens - (select count(*) from candidates), 1), at = now()
    from throttle s where t.name = :name::text and t.version = s.version and exists (select from candidates)
    returning 1
), admitted as (
    update recibo.calls set admission_queued_at = null, queued_at = now()
    where id = any(array(select id from candidates)) and exists (select from updated_throttle)
    returning receipt::text, priority, rank, id
)
select array(select id from admitted order by priority desc, rank, id) as call_ids,
    array(select receipt from admitted order by priority desc, rank, id) as receipts,
    date_part('epoch', now()) as now, exists (select from throttle) as has_throttle,
    (select count(*) from (select from recibo.calls where name = :name::text
        and admission_queued_at is not null limit 1001) l)
        > (select count(*) from admitted) as has_more;
