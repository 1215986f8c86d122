-- Locks related executions, and finds the rows that another transaction has locked.

-- name: lock_lineage
select pg_advisory_xact_lock(hashtextextended(:root_id::text, 7266)) as lock;

-- name: list_locked_ids
-- Each id is that of an execution or a call. A call also counts as locked if its execution is.
select r.id from unnest(:ids::text[]) as r(id)
where set_config('synchronous_commit', 'off', true) is not null and (
    (select 1 from recibo.executions where id = left(r.id, 28) collate "C") is distinct from
        (select 1 from recibo.executions where id = left(r.id, 28) collate "C" for no key update skip locked)
    or (select 1 from recibo.calls where id = r.id collate "C") is distinct from
        (select 1 from recibo.calls where id = r.id collate "C" for no key update skip locked));
