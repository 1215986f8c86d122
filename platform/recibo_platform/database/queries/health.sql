-- The values that `recibo doctor`, the readiness probe and the metrics read.

-- name: get_server_settings
select current_setting('server_version_num')::int / 10000 as version,
    current_setting('server_encoding') as encoding,
    current_setting('fsync') as fsync,
    current_setting('synchronous_commit') as synchronous_commit,
    current_setting('full_page_writes') as full_page_writes,
    current_setting('synchronous_standby_names') as synchronous_standby_names,
    (select count(*) from pg_stat_replication) as standby_count;

-- name: list_flow_loads
select n.name, (
    select count(*) from recibo.leases m join recibo.flows f on f.fingerprint = any(m.serves)
    where f.name = n.name collate "C" and m.lease_until > now()) as orchestrator_count,
    (select count(*) from recibo.executions where runnable and flow = n.name collate "C") as runnable_count
from unnest(:names::text[]) as n(name);

-- name: list_capability_loads
select n.name, w.workers, w.stalled_workers, w.overdue,
    (select count(*) from recibo.calls c where c.name = n.name collate "C" and worker is not null) as running,
    (select count(*) from recibo.calls c where c.name = n.name collate "C" and state = 'in_doubt') as in_doubt,
    q.queued, coalesce(date_part('epoch', now() - q.since), 0) as oldest
from unnest(:names::text[]) as n(name),
lateral (
    select count(*) as workers, count(*) filter (where is_stalled) as stalled_workers,
        coalesce(sum(overdue_count), 0) as overdue
    from recibo.leases where n.name = any(serves) and lease_until > now()) w,
lateral (
    select count(*) as queued, min(since) as since from (
        select queued_at as since from recibo.calls c where c.name = n.name collate "C" and queued_at is not null
        union all
        select admission_queued_at from recibo.calls c where c.name = n.name collate "C"
            and admission_queued_at is not null) waiting) q;

-- name: list_restarting_capabilities
select distinct unnest(serves) as name from recibo.leases
where overdue_count > 0 and lease_until <= now()
    and lease_until > now() - :max_age_seconds::float8 * interval '1 second';

-- name: list_lock_holders
-- pg_locks has no row locks, but the holder of a row lock also has a lock on the table. The excluded modes are those of
-- reads and of vacuum, which delay no write.
select l.pid, l.virtualtransaction as transaction_id, a.usename::text as role, a.application_name as application,
    date_part('epoch', now() - a.xact_start) as seconds,
    array_agg(distinct c.relname::text order by c.relname::text) as tables,
    bool_or(l.mode = 'AccessExclusiveLock') as blocks_reads
from pg_locks l join pg_stat_activity a on a.pid = l.pid join pg_class c on c.oid = l.relation
where l.database = (select oid from pg_database where datname = current_database())
    and c.relnamespace = to_regnamespace('recibo') and c.relkind in ('r', 'p')
    and l.granted and l.mode not in ('AccessShareLock', 'ShareUpdateExclusiveLock')
    and not exists (select from pg_locks w where w.pid = l.pid and not w.granted)
group by l.pid, l.virtualtransaction, a.usename, a.application_name, a.xact_start order by a.xact_start;

-- name: get_totals
select (select count(*) from recibo.calls where wait_reason in ('approval', 'answer')) as question_count,
    (select coalesce(max(id), 0) from recibo.dead_letters) as dead_letter_count;

-- name: ping_server
select 1 as one;
