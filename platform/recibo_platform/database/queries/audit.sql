-- The audit log and its queue.

-- name: enqueue_audit_entries
with log as (
    select (select id from recibo.audit_head where id = 1) is not null as is_started
), inserted as (
    insert into recibo.audit_queue (subject, entry, secret)
    select r.subject, r.entry::json, substring(:secrets::bytea from r.start for r.size)
    from json_to_recordset(:entries::json) as r(subject text, entry text, start int, size int), log
    where not (log.is_started and :lacks_signature::boolean)
)
select is_started from log;

-- name: try_lock_audit_log
select pg_try_advisory_xact_lock(7265, 9162) as is_locked;

-- name: get_audit_head
select h.head, h.frontier, (select max(index) from recibo.audit_entries where index >= 0) as last_index
from (select) one_row left join recibo.audit_head h on h.id = 1;

-- name: get_audit_backlog
select count(*) as entry_count, coalesce(date_part('epoch', now() - min(queued_at)), 0) as oldest_seconds
from recibo.audit_queue where subject >= '' and coalesce(
    (select id from recibo.audit_head where id = 1), (select max(index) from recibo.audit_entries where index >= 0)) is not null;

-- name: lock_queued_entries
-- A ledger sets no distant `retry_at`, which would exempt a forged call from the log and from verification.
select subject, id, entry::text from recibo.audit_queue
where subject >= '' and (retry_at between now() and now() + interval '1 minute') is not true
order by subject, id limit :limit::int for update skip locked;

-- name: postpone_queued_entries
update recibo.audit_queue set retry_at = now() + interval '10 seconds' where ctid = any(array(
    select (select ctid from recibo.audit_queue where subject = k.subject collate "C" and id = k.id)
    from json_to_recordset(:keys::json) as k(subject text, id bigint)));

-- name: append_audit_entries
with consumed as (
    delete from recibo.audit_queue where ctid = any(array(
        select (select ctid from recibo.audit_queue where subject = k.subject collate "C" and id = k.id)
        from json_to_recordset(:keys::json) as k(subject text, id bigint)))
), inserted as (
    insert into recibo.audit_entries (index, subject, at, entry, hashes, secret)
    select r.index, r.subject, r.at, r.entry::json, r.hashes,
        coalesce(substring(:secrets::bytea from r.start for r.size),
            (select secret from recibo.audit_queue where subject = r.subject collate "C" and id = r.queue_id))
    from json_to_recordset(:entries::json) as r(
        index bigint, subject text, queue_id bigint, at timestamptz, entry text, hashes text, start int, size int)
)
insert into recibo.audit_head (id, head, frontier) values (1, :head::text, :frontier::text)
on conflict (id) do update set head = excluded.head, frontier = excluded.frontier;

-- name: load_audited_calls
select w.id, coalesce(w.name, '') as name, coalesce(w.state, '') as state, w.receipt::text,
    recibo.format_audit_time(w.opened_at) as opened_at, recibo.format_audit_time(w.settled_at) as settled_at,
    e.flow, e.tenant, e.requested_by, e.requested_via, e.labels::text,
    num_nonnulls(w.input, w.requested, w.output, w.evidence) as payload_count, w.input, w.requested, w.output, w.evidence
from (
    select r.id, r.position, c.name, c.state, c.receipt, c.opened_at, c.settled_at, c.input, c.requested, c.output,
        c.evidence, sum(c.size) over (order by r.position rows between unbounded preceding and 1 preceding) as preceding_bytes
    from unnest(:ids::text[]) with ordinality as r(id, position) left join lateral (
        select *, recibo.get_payload_size(input)::bigint + coalesce(recibo.get_payload_size(requested), 0)
            + coalesce(recibo.get_payload_size(output), 0) + coalesce(recibo.get_payload_size(evidence), 0) as size
        from recibo.calls where id = r.id collate "C" offset 0) c on true
    offset 0) w
left join lateral (select * from recibo.executions where id = left(w.id, 28) collate "C" offset 0) e on true
where coalesce(w.preceding_bytes, 0) < :max_bytes::bigint order by w.position;

-- name: clear_queued_entries
with queued as materialized (
    select q.ctid, q.entry is not null and :keeps_actions::boolean as is_kept
    from unnest(:execution_ids::text[]) as e(id), lateral (
        select ctid, entry from recibo.audit_queue
        where subject >= e.id collate "C" and subject < (e.id || '.') collate "C" for update) q
), cleared as (
    update recibo.audit_queue set secret = null where ctid = any(array(select ctid from queued where is_kept))
)
delete from recibo.audit_queue where ctid = any(array(select ctid from queued where not is_kept)) returning subject;

-- name: clear_entry_secrets
with entries as materialized (
    select e.id, a.index, a.subject from unnest(:execution_ids::text[]) as e(id), lateral (
        select index, subject from recibo.audit_entries
        where subject >= e.id collate "C" and subject < (e.id || '.') collate "C"
        union all
        select null, subject from recibo.audit_queue
        where subject >= e.id collate "C" and subject < (e.id || '.') collate "C" offset 0) a
), cleared as (
    update recibo.audit_entries set secret = null where index = any(array(select index from entries))
)
select e.id, e.flow, e.tenant, e.ancestor_flows, l.id is not null as has_entries, l.missing_call_ids
from recibo.executions e left join (
    select id, array_agg(distinct subject) filter (where subject <> id collate "C"
        and (select 1 from recibo.calls c where c.id = subject) is null) as missing_call_ids
    from entries group by id) l on l.id = e.id
where e.id = any(:execution_ids::text[]);

-- name: list_audit_leaves
select index as entry_index, subject, recibo.format_audit_time(at) as at, entry::text, hashes
from recibo.audit_entries where index > :after::bigint order by index limit :limit::int;

-- name: list_subtree_hashes
select index as entry_index, hashes from recibo.audit_entries where index = any(:indexes::bigint[]);

-- name: list_audit_subjects
-- Calls of every kind count toward the limit, so that no page scans the rest of a ledger that has few effects.
select subject, bool_or(needs_entry) as needs_entry, bool_or(is_relevant) as is_relevant from (
    (select distinct subject, false as needs_entry, true as is_relevant from recibo.audit_entries
    where subject > :after::text order by subject limit :limit::int)
    union all
    (select distinct subject, false, true from recibo.audit_queue
    where subject > :after::text order by subject limit :limit::int)
    union all
    (select id, recibo.is_audited(state, receipt) is true, receipt ->> 'kind' in ('effect', 'question') is true
    from recibo.calls where id > :after::text order by id limit :limit::int)) subjects
group by subject order by subject limit :limit::int;

-- name: list_subject_entries
select r.subject, r.index as entry_index, r.entry::text, r.secret from unnest(:subjects::text[]) as s(name), lateral (
    select subject, index, entry, secret from recibo.audit_entries where subject = s.name collate "C"
    union all
    select subject, null, entry, secret from recibo.audit_queue where subject = s.name collate "C" offset 0) r
order by r.index;

-- name: list_exported_entries
with start as (
    select coalesce((select at from recibo.audit_entries where index = :cursor::bigint), to_timestamp(:since::float8)) as at,
        coalesce(:cursor::bigint, -1) as index
)
select index as entry_index, subject, entry::text, secret from (
    (select * from (
        select * from recibo.audit_entries
        where subject >= :execution_id::text and subject < :execution_id::text || '.' offset 0) a
    where (subject = any(:subjects::text[])) is not false and index < :tree_size::bigint
        and (at, index) > ((select at from start), (select index from start)) and at < to_timestamp(:until::float8)
        and recibo.is_audit_subject_in_scope(:scope::jsonb, subject)
    order by at, index limit :limit::int)
    union all
    (select * from recibo.audit_entries
    where :execution_id::text is null and index + 0 < :tree_size::bigint
        and (at, index) > ((select at from start), (select index from start)) and at < to_timestamp(:until::float8)
        -- Tenants can use the same name for their holds, so only the entry identifies a hold's tenant.
        and case when starts_with(subject, 'hold:')
            then recibo.is_in_scope(:scope::jsonb, entry -> 'detail' ->> 'tenant', null, null, null, null)
            else recibo.is_audit_subject_in_scope(:scope::jsonb, subject) end
    order by at, index limit :limit::int)) entries
order by at, index;
