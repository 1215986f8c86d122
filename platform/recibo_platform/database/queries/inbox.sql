-- The inbox, and each person's past decisions.

-- name: query_inbox
with readable as materialized (
    select id, name, (summary).flow collate "C" as flow,
        case :order::text when 'expiry' then expiry_time when 'oldest' then date_part('epoch', opened_at)
            else -date_part('epoch', opened_at) end as sort_key,
        (:flow::text is null or (summary).flow = :flow::text) and (:name::text is null or name = :name::text)
            and (:wait_reason::text is null or wait_reason = :wait_reason::text)
            and (:labels::jsonb is null or (summary).labels @> :labels::jsonb)
            and (:matching_ids::text is null or id in (select string_to_table(:matching_ids::text, ','))) as is_match,
        (:grants::text[] is null or (summary).grants && :grants::text[])
            and not (summary).ineligible_names && :voter_names::text[] as is_mine,
        case when (summary).has_non_ascii_name then (summary).ineligible_names end as non_ascii_names
    from recibo.open_questions
    where recibo.is_question_in_scope(:scope::jsonb, summary)
        and (:hidden_ids::text is null or id not in (select string_to_table(:hidden_ids::text, ',')))
), groups as (
    select flow, name, count(*) filter (where is_match) as match_count,
        count(*) filter (where is_match and is_mine) as my_count
    from readable group by flow, name
), page as (
    select id, sort_key, case when is_mine then 'me' else 'others' end as waiting_for from readable
    where is_match and (:waiting_for::text is null or (is_mine is true) = (:waiting_for::text = 'me'))
        and (sort_key, id) > (:cursor_key::float8, :cursor_id::text)
    order by sort_key, id limit :limit::int
)
select array(select id from page order by sort_key, id) as ids,
    array(select sort_key from page order by sort_key, id) as sort_keys,
    array(select waiting_for from page order by sort_key, id) as waiting_for,
    (select coalesce(sum(match_count), 0)::bigint from groups) as match_count,
    (select coalesce(sum(my_count), 0)::bigint from groups) as my_count,
    array(select distinct flow from groups where flow is not null) as flows,
    array(select distinct name from groups) as names,
    array(select distinct unnest(non_ascii_names) from readable where non_ascii_names is not null) as non_ascii_names;

-- name: list_questions_of_executions
select id, (summary).tenant, (summary).flow, (summary).ancestor_flows, (summary).grants from recibo.open_questions
where (summary).flow is not null and recibo.is_in_scope(:scope::jsonb,
    (summary).tenant, (summary).flow, (summary).ancestor_flows, (summary).requested_by, (summary).requested_via);

-- name: list_searched_questions
-- `encode` writes a backslash for each byte that is not ASCII, which includes the marker of ciphertext and of a
-- reference. Content without a backslash therefore needs no decryption, no unescaping and no Unicode case folding.
select id, is_match is true as is_match, case when is_match is null then text else '' end as text,
    case when is_match is null and is_small then input end as input,
    case when is_match is null and is_small then evidence end as evidence, payload_bytes,
    evidence is not null as has_evidence
from (
    select *, case when strpos(content, '\') = 0 then content like all(:patterns::text[]) end as is_match
    from (
        select id, text, input, evidence, payload_bytes, payload_bytes <= :max_bytes::int as is_small,
            case when payload_bytes <= :max_bytes::int and input < '\x80' then lower(encode(
                convert_to(text || E'\n', 'UTF8') || input || coalesce('\x0a' || evidence, ''), 'escape') collate "C")
                end as content
        from (
            select id, coalesce((summary).search_text, '') as text, input, evidence,
                recibo.get_payload_size(input) + coalesce(recibo.get_payload_size(evidence), 0) as payload_bytes
            from recibo.open_questions
            where wait_reason = :wait_reason::text and id > :after::text
                and (:flow::text is null or (summary).flow = :flow::text) and (:name::text is null or name = :name::text)
                and (:labels::jsonb is null or (summary).labels @> :labels::jsonb)
                and recibo.is_question_in_scope(:scope::jsonb, summary)
            order by id offset 0) questions
        order by id offset 0) contents
    order by id offset 0) matches
where is_match is not false order by id limit :limit::int;

-- name: list_searched_calls
select id, false as is_match, '' as text,
    case when (payload_bytes > :max_bytes::int) is not true then input end as input,
    case when (payload_bytes > :max_bytes::int) is not true then evidence end as evidence, payload_bytes,
    evidence is not null as has_evidence
from recibo.calls,
    lateral (select recibo.get_payload_size(input) + coalesce(recibo.get_payload_size(evidence), 0) as payload_bytes) sized
where id = any(:ids::text[]);

-- name: list_question_details
select c.id, c.receipt::text, c.opened_at, date_part('epoch', c.due_at) as due_at,
    e.ended_at is not null and e.undoing is distinct from c.id collate "default" as has_execution_ended,
    case when e.undoes and c.state = 'completed' then recibo.get_undo_state(c) end as undo_state,
    e.tenant, e.flow, e.ancestor_flows, e.labels::text, e.requested_by, e.requested_via, e.requester_display_name
from recibo.calls c, lateral (select * from recibo.executions where id = left(c.id, 28) offset 0) e
where c.id = any(:ids::text[]);

-- name: get_database_time
select date_part('epoch', now()) as seconds;

-- name: list_small_inputs
select id, name, case when recibo.get_payload_size(input) <= :max_bytes::int then input end as input
from recibo.calls where id = any(:ids::text[]);

-- name: list_attention_candidates
-- These conditions must match the status `needs_attention` of `list_executions`, which is slower for a long scan.
with flows as materialized (
    select name, fingerprint from recibo.flows
), unresolved as (
    select left(id, 28) as id, array_agg(id order by quarantine is null, alert, id) as call_ids
    from recibo.calls where state = 'in_doubt' or alert group by 1
), ids as (
    select id from unresolved
    union
    select id from recibo.executions
    where status in ('queued', 'running') and (attention is not null or owner is null and fingerprint <> ''
        and fingerprint not in (select unnest(serves) from recibo.leases where lease_until > now())
        and flow in (select name from flows) and (flow, fingerprint) not in (table flows))
)
select e.id, e.search_text, coalesce(u.call_ids, '{}') as call_ids,
    case when strpos(e.attention::text, '"forked"') > 0 then e.attention::text end as fork_attention
from ids left join unresolved u using (id), lateral (
    select *, case when :with_search_text::boolean then recibo.build_search_text(x) else '' end as search_text
    from recibo.executions x where id = ids.id offset 0) e
where recibo.is_in_scope(:scope::jsonb, e.tenant, e.flow, e.ancestor_flows, e.requested_by, e.requested_via)
order by e.id;

-- name: insert_decision
insert into recibo.decisions (call_id, principal, tenant, approved, comment)
values (:call_id::text, :principal::text, coalesce(:tenant::text, ''), :approved::boolean, :comment::text);

-- name: list_decisions
select d.* from unnest(:principals::text[]) as p(name), lateral (
    select number, call_id, at, approved, comment from recibo.decisions
    where principal = p.name collate "C" and tenant = coalesce(:tenant::text, '') and number < :before::bigint
    order by number desc limit :limit::int) d
order by d.number desc limit :limit::int;
