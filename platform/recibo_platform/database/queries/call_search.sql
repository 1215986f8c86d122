-- Searches the calls of all executions. Each statement returns calls in descending order of id, below `before`.

-- name: list_latest_call_ids
select id from recibo.calls where id < :before::text order by id desc limit :limit::int;

-- name: list_latest_call_ids_by_kind
-- Finding the kind's name anywhere in the receipt costs a tenth of parsing it, and `list_call_summaries` checks each id.
select id, row_number = :scan_limit::int as is_scan_end
from (
    select id, strpos(receipt::text, '"' || :kind::text || '"') > 0 as may_match,
        row_number() over (order by id desc rows unbounded preceding)
    from recibo.calls where id < :before::text order by id desc limit :scan_limit::int) scanned
where may_match or row_number = :scan_limit::int order by id desc limit :limit::int;

-- name: list_call_ids_by_state
-- The index is ordered by id only for one state and name, so this skips through the names and merges a page of each.
with recursive prefixes(state, name) as (
    select s.state collate "C", coalesce(:name::text collate "C", (
        select name from recibo.calls where worker is null and state collate "C" = s.state
        order by state collate "C", name limit 1))
    from unnest(:states::text[]) as s(state)
    union all
    select p.state, (
        select name from recibo.calls where worker is null and state collate "C" = p.state and name > p.name
        order by state collate "C", name limit 1)
    from prefixes p where p.name is not null and :name::text is null
)
select c.id from prefixes p, lateral (
    select id from recibo.calls
    where worker is null and state collate "C" = p.state and name = p.name and id < :before::text
        and opened_at >= to_timestamp(:since::float8) and opened_at < to_timestamp(:until::float8)
    order by id desc limit :limit::int) c
union all
-- The workers' concurrency bounds the number of running attempts. Without `offset 0`, the primary key could be scanned.
select id from (select id, name, state, opened_at from recibo.calls where worker is not null offset 0) running
where state = any(:states::text[]) and (name = :name::text) is not false and id < :before::text
    and opened_at >= to_timestamp(:since::float8) and opened_at < to_timestamp(:until::float8)
order by id desc limit :limit::int;

-- name: list_call_ids_by_execution
select c.id from unnest(:execution_ids::text[]) as e(id), lateral (
    select id from recibo.calls
    where id > e.id collate "C" and id < least((e.id || '.') collate "C", :before::text)
    order by id desc limit :limit::int) c
order by c.id desc limit :limit::int;

-- name: list_call_ids_by_term
select call_id as id from recibo.call_terms where term = :term::text and call_id < :before::text
order by call_id desc limit :limit::int;

-- name: list_call_summaries
select id, receipt::text, name, state, opened_at, settled_at, flow, tenant, requested_by, labels::text, input, output,
    preceding_bytes + size >= :page_bytes::int as fills_page
from (
    -- A page ends early once it has `page_bytes` of payloads, which bounds the size of a response.
    select *, sum(size) over (order by id desc rows unbounded preceding) - size as preceding_bytes
    from (
        select c.*, e.flow, e.tenant, e.requested_by, e.labels,
            recibo.get_payload_size(c.input) + coalesce(recibo.get_payload_size(c.output), 0) as size
        from (
            select id, receipt, name, state, opened_at, settled_at, input, output from recibo.calls
            where id = any(string_to_array(:ids::text, ',')) order by id desc offset 0) c,
        lateral (select * from recibo.executions where id = left(c.id, 28) offset 0) e
        where c.state = any(:states::text[]) and (c.name = :name::text) is not false
            and c.opened_at >= to_timestamp(:since::float8) and c.opened_at < to_timestamp(:until::float8)
            and (:kind::text is null or c.receipt ->> 'kind' = :kind::text)
            and e.labels @> :labels::jsonb and (:tenant::text is null or e.tenant = :tenant::text)
            and (:scope::jsonb is null
                or recibo.is_in_scope(:scope::jsonb, e.tenant, e.flow, e.ancestor_flows, e.requested_by, e.requested_via))
        order by c.id desc limit :limit::int) page
) sized
where preceding_bytes < :page_bytes::int order by id desc;

-- name: list_queued_receipts
select q.call_id, q.queue_ids, (select receipt::text from recibo.calls where id = q.call_id) as receipt
from (
    select call_id, array_agg(id) as queue_ids from recibo.call_term_queue where call_id > :after::text
    group by call_id order by call_id limit :limit::int) q
order by q.call_id;

-- name: save_call_terms
-- Only a call whose queue row this statement deletes gets terms, so that a call that was just erased gets none.
with dequeued as (
    delete from recibo.call_term_queue where ctid = any(array(
        select (
            select ctid from recibo.call_term_queue where call_id = r.call_id and id = r.id for update skip locked)
        from json_to_recordset(:queue_rows::json) as r(call_id text collate "C", id bigint)))
    returning call_id
)
insert into recibo.call_terms (term, call_id)
select term, call_id from json_to_recordset(:terms::json) as t(term text, call_id text collate "C")
where call_id in (select call_id from dequeued) order by term, call_id
on conflict do nothing;

-- name: delete_queued_terms
delete from recibo.call_term_queue where ctid = any(array(
    select q.ctid from unnest(:execution_ids::text[]) as e(id), lateral (
        select ctid from recibo.call_term_queue
        where call_id > e.id collate "C" and call_id < (e.id || '.') collate "C" offset 0) q));

-- name: delete_call_terms
delete from recibo.call_terms where ctid = any(array(
    select t.ctid from unnest(:execution_ids::text[]) as e(id), lateral (
        select ctid from recibo.call_terms
        where call_id > e.id collate "C" and call_id < (e.id || '.') collate "C" offset 0) t));
