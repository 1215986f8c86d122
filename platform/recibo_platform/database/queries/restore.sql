-- Detects that the database has lost writes, and so may lack effects that were applied.
-- This happens after a restore from a backup, or a failover to a lagging standby.

-- name: detect_restore
-- A dump gives the table a new oid and its row a new xmin. Point-in-time recovery and promotion start a new timeline.
-- A promotion loses no writes if commits wait for the standby. The timeline is null if the server does not disclose it.
with server as (
    select 'recibo.incarnation'::regclass::oid as relation, recibo.get_wal_timeline() as timeline
), detected as (
    select l.relation is not null and (:forced::boolean or l.relation <> h.relation or l.written_by <> l.xmin::text
        or (l.timeline <> h.timeline and current_setting('synchronous_standby_names') = '') is true) as is_restored
    from recibo.incarnation l, server h
    where :forced::boolean or (l.relation, l.timeline, l.written_by) is distinct from (h.relation, h.timeline, l.xmin::text)
    for update of l
), updated_incarnation as (
    update recibo.incarnation
    set relation = h.relation, timeline = h.timeline, written_by = pg_current_xact_id()::xid::text,
        restored_at = case when is_restored then date_part('epoch', now()) else restored_at end
    from server h, detected
), marked as (
    -- An orchestrator may have newer state than the database, so its fencing tokens are revoked.
    update recibo.executions
    set restores = restores || date_part('epoch', now()), runnable = runnable or owner is not null,
        owner = null, token = null
    where (select is_restored from detected) and id = any(array(
        select id from recibo.executions where status <> 'completed' order by id for no key update))
    returning id
)
select coalesce((select is_restored from detected), false) as is_restored, (select count(*) from marked) as execution_count;

-- name: get_current_server
select database_id, started_at from recibo.current_server;

-- name: verify_high_water_marks
-- A mark that precedes the latest restore is obsolete, because that restore accounts for every earlier loss.
-- An empty `written_by` makes `detect_restore` record a restore, and keeps `current_incarnation` empty until it has.
with lost as (
    select max(m.written_at) as written_at
    from unnest(:mark_servers::float8[], :mark_times::float8[]) as m(server_started_at, written_at)
    where not exists (
        select from recibo.high_water_marks s
        where s.server_started_at = m.server_started_at and s.written_at >= m.written_at)
)
update recibo.incarnation l
set verified_server_started_at = case when :has_all_marks::boolean then h.started_at else l.verified_server_started_at end,
    written_by = case when lost.written_at > coalesce(l.restored_at, 0) or l.written_by <> l.xmin::text then ''
        else pg_current_xact_id()::xid::text end
from recibo.current_server h, lost
where l.id = 1 and h.database_id = :database_id::text and h.started_at = :server_started_at::float8
    and (lost.written_at > coalesce(l.restored_at, 0)
        or (:has_all_marks::boolean and l.verified_server_started_at is distinct from h.started_at))
returning l.written_by = '' as is_restored;

-- name: advance_high_water_mark
-- The commit is never asynchronous, because a crash would then lose a mark that a process already holds.
insert into recibo.high_water_marks as m (server_started_at, written_at)
select started_at, date_part('epoch', clock_timestamp()) from recibo.current_server
where database_id = :database_id::text and started_at = :server_started_at::float8
    and case when current_setting('synchronous_commit') = 'off'
        then set_config('synchronous_commit', 'local', true) is not null else true end
on conflict (server_started_at) do update set written_at = greatest(excluded.written_at, m.written_at + 0.000001)
returning server_started_at, written_at;

-- name: clear_latest_restore
-- Earlier marks remain, because the writes that an earlier restore lost are still unknown.
with cleared as (
    update recibo.executions e set restores = array_remove(restores, restored_at)
    from recibo.incarnation
    where e.id = any(array(
        select id from recibo.executions
        where status <> 'completed' and (select restored_at from recibo.incarnation) = any(restores)
        order by id for no key update))
    returning e.id, restored_at
)
select l.id as execution_id, l.restored_at, c.id as call_id from cleared l
left join recibo.calls c on c.id > l.id and c.id < l.id || '.' and c.settled_at is null;
