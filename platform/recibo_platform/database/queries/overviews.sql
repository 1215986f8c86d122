-- Summaries of an execution, a question and a capability.

-- name: list_call_groups
-- Parsing every receipt would dominate the page of a large execution. The calls are therefore partitioned by the
-- text that follows the keys `kind` and `node`, and only one receipt of each partition is parsed.
with spent as (
    select call_id, sum(coalesce(r.input_tokens, 0) + coalesce(r.output_tokens, 0)) as tokens, sum(r.usd) as usd
    from recibo.model_requests m, json_to_record(m.record) as r(input_tokens bigint, output_tokens bigint, usd numeric)
    where call_id > :id::text and call_id < :id::text || '.' group by call_id
), partitions as materialized (
    select c.name, c.state, count(*) as call_count, sum(s.tokens) as tokens, sum(s.usd) as usd,
        array_agg(c.id) as ids, array_agg(c.number) as numbers
    from (
        select id, number, name, state, split_part(split_part(receipt::text collate "C", '"kind":', 2), ',', 1) as kind_text,
            split_part(split_part(receipt::text collate "C", '"node":', 2), '","', 1) as node_text
        from recibo.calls where id > :id::text and id < :id::text || '.' offset 0) c
    -- A full join never runs as a nested loop, which a plan made for a few calls would otherwise use for thousands.
    full join spent s on s.call_id = c.id
    group by c.name, c.state, c.kind_text, c.node_text having c.name is not null
)
select r.node, r.kind, p.name, p.state, sum(p.call_count) filter (where f.is_first)::bigint as call_count,
    (array_agg(f.id order by f.number))[1:20] as first_ids,
    coalesce(sum(p.tokens) filter (where f.is_first), 0)::bigint as tokens,
    coalesce(sum(p.usd) filter (where f.is_first), 0) as usd
from partitions p,
lateral (select receipt from recibo.calls where id = p.ids[1] offset 0) sample,
json_to_record(sample.receipt) as r(node text, kind text),
lateral (
    select *, row_number() over () = 1 as is_first
    from (select unnest(p.ids) as id, unnest(p.numbers) as number order by 2 limit 20) earliest) f
group by r.node, r.kind, p.name, p.state order by min(f.number);

-- name: list_latest_events
-- A batch is expanded only if it may have one of the types, whose name is then in its text or in the dictionary.
select e.number, e.at, e.type, e.call_id, e.detail::text
from (
    select number from recibo.events
    where execution_id = :id::text and number > :after::int and number <= coalesce((
            select min(number) from recibo.events where execution_id = :id::text and number >= :before::int), :before::int)
        and (:types::text[] is null or type = any(:types::text[]) or batch is not null and exists (
            select from unnest(:types::text[]) as t(name)
            where strpos(batch, t.name) > 0 or strpos((select recibo.list_event_phrases(:id::text)::text), t.name) > 0))
    order by number desc offset 0) r,
lateral (select * from recibo.expanded_events where execution_id = :id::text and row_number = r.number offset 0) e
where e.number > :after::int and e.number < :before::int and (:types::text[] is null or e.type = any(:types::text[]))
    and (:call_id::text is null or e.call_id = :call_id::text)
order by r.number desc, e.number desc limit :limit::int;

-- name: get_call_origin
select number, requested, evidence, (select labels::text from recibo.executions where id = left(c.id, 28)) as labels
from recibo.calls c where id = :id::text;

-- name: get_capability_schemas
select (select schema from recibo.schemas where digest = c.input_schema collate "C") as input,
    (select schema from recibo.schemas where digest = c.output_schema collate "C") as output
from recibo.capabilities c where name = :name::text;

-- name: add_history_samples
-- Counters are added, since each ledger counts its own calls. Gauges are not, since all ledgers read the same values.
insert into recibo.history as h (name, minute, measure, value)
select name, date_trunc('minute', now()), measure, value
from json_to_recordset(:samples::json) as r(name text, measure text, value float8) order by name, measure
on conflict (name, minute, measure) do update
set value = case when h.measure in ('queued', 'workers') then greatest(h.value, excluded.value)
    when h.measure = 'min_workers' then least(h.value, excluded.value)
    else h.value + excluded.value end;

-- name: delete_old_history
with recursive names as (
    (select name from recibo.history where name > '' order by name limit 1)
    union all
    select (select name from recibo.history where name > n.name order by name limit 1) from names n where n.name is not null
)
delete from recibo.history
where name = any(array(select name from names)) and minute < now() - make_interval(mins => :minutes::int);

-- name: list_history
select p.at, h.measure, h.value
from generate_series(:periods::int - 1, 0, -1) periods_ago,
    lateral (select date_bin(make_interval(mins => :minutes::int), now(),
        'epoch') - make_interval(mins => :minutes::int * periods_ago) as at) p
left join lateral (
    select measure, case when measure in ('queued', 'workers') then max(value)
        when measure = 'min_workers' then min(value) else sum(value) end as value
    from recibo.history where name = :name::text and minute >= p.at and minute < p.at + make_interval(mins => :minutes::int)
    group by measure) h on true
order by p.at;

-- name: count_backlog_by_flow
-- Only the sampled entries are joined with their executions. A child's entry counts for the flow that was started.
select coalesce((select flow from recibo.executions where id = e.root), e.flow) as flow,
    count(*) * :sample_interval::int as backlog
from (
    select id from recibo.executions where runnable and hashtext(id) % :sample_interval::int = 0
    union all
    select id from recibo.calls where queued_at is not null and hashtext(id) % :sample_interval::int = 0
    union all
    select id from recibo.calls where admission_queued_at is not null and hashtext(id) % :sample_interval::int = 0) sample,
lateral (select flow, root from recibo.executions where id = left(sample.id, 28) offset 0) e
group by 1;
