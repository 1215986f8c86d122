-- The tokens and the money of model requests, and their daily totals.
-- The advisory lock (7265, 21) serializes the writers of `cost_totals`.

-- name: list_cost_groups
with queued as (
    select t.* from (select * from recibo.cost_queue where call_id > '' offset 0) q,
    recibo.list_request_costs(q.call_id, q.request_id) t
), totals as not materialized (
    select *, false as is_queued from recibo.cost_totals union all select *, true from queued
), matching as not materialized (
    select * from totals
    where partition = coalesce(:tenant::text, :scope::jsonb ->> 'tenant', '') and label_name = :label_name::text
        and day >= :since::text::date and day < :until::text::date
        and (:flow::text is null or flow = :flow::text or :flow::text = any(ancestor_flows))
        and (:scope::jsonb is null or recibo.is_in_scope(:scope::jsonb, tenant, flow, ancestor_flows, null, null))
), grouped as (
    -- A label can have a value for each execution, so this branch follows the primary key and stops at the limit.
    (select label_value as key, sum(request_count) as request_count, sum(unpriced_count) as unpriced_count,
        sum(input_tokens) as input_tokens, sum(output_tokens) as output_tokens, sum(usd) as usd
    from matching where :by::text = 'label' and not is_queued and label_value > coalesce(:after::text, '')
    group by label_value order by label_value limit :limit::int)
    union all
    select label_value, request_count, unpriced_count, input_tokens, output_tokens, usd
    from matching where :by::text = 'label' and is_queued
    union all
    select case :by::text
            when 'capability' then capability when 'engine' then engine when 'tenant' then coalesce(tenant, '')
            when 'day' then to_char(day::timestamp, 'YYYY-MM-DD')
            -- A child counts for its outermost ancestor that the caller may see.
            else case when ancestor_flows is null then flow else coalesce((
                select name from unnest(ancestor_flows) with ordinality as a(name, depth)
                where :scope::jsonb is null or recibo.is_in_scope(:scope::jsonb, tenant, name, null, null, null)
                order by depth limit 1), flow) end
        end collate "C", request_count, unpriced_count, input_tokens, output_tokens, usd
    from matching where :by::text <> 'label' and label_value = :label_value::text
)
select key, sum(request_count)::bigint as request_count, sum(unpriced_count)::bigint as unpriced_count,
    sum(input_tokens)::bigint as input_tokens, sum(output_tokens)::bigint as output_tokens, sum(usd) as usd
from grouped where (key > :after::text) is not false group by key order by key limit :limit::int;

-- name: get_execution_cost
with recursive family(id) as (
    select id from recibo.executions where id = :id::text
    union all
    select c.id from family f, lateral (
        select id from recibo.executions where parent > f.id and parent < f.id || '.' offset 0) c
)
select :id::text as key, coalesce(sum(t.request_count), 0)::bigint as request_count,
    coalesce(sum(t.unpriced_count), 0)::bigint as unpriced_count, coalesce(sum(t.input_tokens), 0)::bigint as input_tokens,
    coalesce(sum(t.output_tokens), 0)::bigint as output_tokens, coalesce(sum(t.usd), 0) as usd
from family f,
lateral (select call_id, id from recibo.model_requests where call_id > f.id and call_id < f.id || '.' offset 0) m,
recibo.list_request_costs(m.call_id, m.id) t
where t.partition = '' and t.label_name = '';

-- name: add_queued_costs
-- A request stays queued while its record can change. An hour after its deadline, its gateway is assumed to be gone.
with dequeued as (
    delete from recibo.cost_queue where ctid = any(array(
        select ctid from recibo.cost_queue q
        where (select pg_try_advisory_xact_lock(7265, 21)) and call_id > '' and (
            select open_until > now() - interval '1 hour' from recibo.model_requests
            where call_id = q.call_id and id = q.request_id) is not true
        limit :limit::int))
    returning call_id, request_id
), added as (
    insert into recibo.cost_totals as t
    select partition, label_name, label_value, day, digest, tenant, flow, ancestor_flows, capability, engine,
        sum(request_count), sum(unpriced_count), sum(input_tokens), sum(output_tokens), sum(usd)
    from dequeued q, recibo.list_request_costs(q.call_id, q.request_id) where day is not null
    group by partition, label_name, label_value, day, digest, tenant, flow, ancestor_flows, capability, engine
    on conflict (partition, label_name, label_value, day, digest) do update
    set request_count = t.request_count + excluded.request_count, unpriced_count = t.unpriced_count + excluded.unpriced_count,
        input_tokens = t.input_tokens + excluded.input_tokens, output_tokens = t.output_tokens + excluded.output_tokens,
        usd = t.usd + excluded.usd
)
select count(*) as request_count from dequeued;

-- name: lock_cost_totals
select pg_advisory_xact_lock(7265, 21) as lock
where exists (
    select from unnest(:execution_ids::text[]) as e(id), lateral (
        select from recibo.model_requests
        where call_id > e.id collate "C" and call_id < (e.id || '.') collate "C" limit 1) m);

-- name: subtract_execution_costs
with requests as materialized (
    select m.call_id, m.id, (select ctid from recibo.cost_queue where call_id = m.call_id and request_id = m.id) as queue_row
    from unnest(:execution_ids::text[]) as e(id), lateral (
        select call_id, id from recibo.model_requests
        where call_id > e.id collate "C" and call_id < (e.id || '.') collate "C" offset 0) m
), dequeued as (
    delete from recibo.cost_queue where ctid = any(array(select queue_row from requests))
), removed as materialized (
    select sums.*, t.ctid as total_row, t.request_count <= sums.request_count as is_last
    from (
        select partition, label_name, label_value, day, digest, sum(request_count) as request_count,
            sum(unpriced_count) as unpriced_count, sum(input_tokens) as input_tokens, sum(output_tokens) as output_tokens,
            sum(usd) as usd
        from requests r, recibo.list_request_costs(r.call_id, r.id) where r.queue_row is null
        group by partition, label_name, label_value, day, digest) sums,
    lateral (
        select ctid, request_count from recibo.cost_totals
        where partition = sums.partition and label_name = sums.label_name and label_value = sums.label_value
            and day = sums.day and digest = sums.digest offset 0) t
), emptied as (
    delete from recibo.cost_totals where ctid = any(array(select total_row from removed where is_last))
)
update recibo.cost_totals t
set request_count = t.request_count - r.request_count, unpriced_count = t.unpriced_count - r.unpriced_count,
    input_tokens = t.input_tokens - r.input_tokens, output_tokens = t.output_tokens - r.output_tokens, usd = t.usd - r.usd
from removed r
where t.ctid = r.total_row and t.ctid = any(array(select total_row from removed where not is_last));
