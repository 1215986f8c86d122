-- The threads of the Agent Server API.

-- name: get_thread
with stored as (
    select * from recibo.threads where thread_id = :thread_id::text and deleted_at is null
), conversation as (
    select coalesce((select conversation_id from stored), :thread_id::text) as id
)
select c.id as conversation_id, t.metadata::text, coalesce(t.created_by, f.requested_by) as requested_by,
    coalesce(t.created_via, f.requested_via) as requested_via, f.flow,
    coalesce(t.created_at, recibo.get_id_time(f.id)) as created_at,
    coalesce(t.updated_at, recibo.get_id_time(f.id)) as updated_at,
    t.metadata is null and exists (select from recibo.threads where conversation_id = :thread_id::text) as is_deleted,
    t.metadata is null and exists (
        select from recibo.runs where conversation_id = c.id and execution_id = f.id and is_stateless) as is_stateless,
    exists (select from recibo.executions where conversation_id = c.id) as has_executions
from conversation c left join stored t on true left join lateral (
    select id, flow, requested_by, requested_via, created_at from recibo.executions
    where conversation_id = c.id and turn = 0) f on true;

-- name: insert_thread
insert into recibo.threads (conversation_id, thread_id, tenant, created_by, created_via, metadata)
values (:conversation_id::text, :thread_id::text, :tenant::text, :created_by::text, :created_via::text, :metadata::jsonb)
on conflict do nothing
returning created_at;

-- name: update_thread
insert into recibo.threads as t (conversation_id, thread_id, tenant, created_by, created_via, metadata, created_at, deleted_at)
values (:conversation_id::text, :conversation_id::text, :tenant::text, :created_by::text, :created_via::text,
    :initial_metadata::jsonb || :metadata::jsonb, :created_at::timestamptz, case when :is_deleted::boolean then now() end)
on conflict (conversation_id) do update
set metadata = t.metadata || :metadata::jsonb, updated_at = now(), deleted_at = coalesce(t.deleted_at, excluded.deleted_at)
returning metadata::text, updated_at;

-- name: delete_empty_thread
delete from recibo.threads where conversation_id = :conversation_id::text
    and not exists (select from recibo.executions where conversation_id = :conversation_id::text);

-- name: erase_unused_objects
with objects as (
    select 'thread' as kind, conversation_id as id, coalesce(tenant, '') as tenant,
        recibo.get_object_labels(created_by, metadata) as labels
    from recibo.threads
    union all
    select 'cron', cron_id::text, tenant, recibo.get_object_labels(created_by, metadata) from recibo.crons
    union all
    select 'assistant', assistant_id::text, tenant, recibo.get_object_labels(created_by, '{}')
    from recibo.assistants where not is_shared
), erased as materialized (
    select kind, id, tenant from objects o
    where labels @> :labels::jsonb and tenant = coalesce(:tenant::text, tenant)
        and not exists (select from recibo.legal_holds h where h.tenant in ('', o.tenant) and o.labels @> h.labels)
), deleted_threads as (
    delete from recibo.threads t where conversation_id = any(array(select id from erased where kind = 'thread'))
        and not exists (select from recibo.executions where conversation_id = t.conversation_id)
), deleted_crons as (
    delete from recibo.crons where cron_id = any(array(select id::uuid from erased where kind = 'cron'))
)
delete from recibo.assistants
where (tenant, assistant_id::text) in (select tenant, id from erased where kind = 'assistant');

-- name: list_current_turns
select c.conversation_id, t.id as execution_id, t.thread_status
from unnest(:conversation_ids::text[]) as c(conversation_id), recibo.get_current_turn(c.conversation_id) t;

-- name: enable_custom_plans
select set_config('plan_cache_mode', 'force_custom_plan', true) || set_config('enable_bitmapscan', 'on', true)
    || set_config('enable_seqscan', 'on', true) as settings;

-- name: list_status_candidates
select array(
    select conversation_id from recibo.executions
    where status in ('queued', 'running', 'failed') and case :status::text
        when 'busy' then status <> 'failed' when 'interrupted' then status = 'running'
        when 'error' then status = 'failed' or attention is not null else true end
    union all
    select conversation_id from recibo.executions where is_state_update and :status::text in ('idle', 'interrupted')
) as conversation_ids;

-- name: search_threads
-- A custom plan reduces each condition and each `order by` on the parameters to the branch that applies.
with stored as materialized (
    -- A count needs no ids, and its rows then fit in `work_mem`.
    select case when :sort_by::text is not null then conversation_id end as conversation_id,
        case when :sort_by::text is not null then thread_id end as thread_id, sort_time
    from (
        select conversation_id, thread_id, created_by, created_via,
            case :sort_by::text when 'created_at' then created_at when 'updated_at' then updated_at end as sort_time
        from recibo.threads
        where deleted_at is null and (:tenant::text is null and tenant is null or tenant = :tenant::text)
            and (:ids::text[] is null or thread_id = any(:ids::text[]))
            and (:metadata::jsonb = '{}' or metadata @> :metadata::jsonb)
            and (:access_filter::jsonb = '{}' or metadata @> :access_filter::jsonb)
            and (:requester::text is null or created_by = :requester::text or created_via = :requester::text)
            and (coalesce(:status::text, 'idle') = 'idle' or conversation_id = any(:status_candidates::text[]))
        order by
            case when :is_descending::boolean then
                case :sort_by::text when 'created_at' then created_at when 'updated_at' then updated_at end end desc,
            case when not :is_descending::boolean then
                case :sort_by::text when 'created_at' then created_at when 'updated_at' then updated_at end end,
            case when :sort_by::text is not null and :is_descending::boolean then thread_id end desc,
            case when :sort_by::text is not null and not :is_descending::boolean then thread_id end
        offset 0) t
    where (:scope::jsonb is null or coalesce((
            select recibo.is_in_scope(:scope::jsonb, e.tenant, e.flow, e.ancestor_flows, t.created_by, t.created_via)
            from recibo.executions e where e.conversation_id = t.conversation_id and e.turn = 0),
            :scope::jsonb ->> 'requester' = t.created_by))
        and (:status::text is null or :status::text = case
            when :status::text <> 'idle' or t.conversation_id = any(:status_candidates::text[])
            then (select thread_status from recibo.get_current_turn(t.conversation_id)) else 'idle' end)
    limit :row_limit::int
), bounds as materialized (
    -- If the stored threads fill the page, no conversation that sorts after the last of them can be on it.
    select coalesce(case when count(*) = :row_limit::int and :is_descending::boolean
            then recibo.get_min_id(min(sort_time)) end, '') collate "C" as min_id,
        coalesce(case when count(*) = :row_limit::int and not :is_descending::boolean
            then recibo.get_min_id(max(sort_time)) || 'g' end, 'g') collate "C" as max_id,
        min(thread_id) filter (where :is_descending::boolean) as min_thread_id,
        max(thread_id) filter (where not :is_descending::boolean) as max_thread_id,
        count(*) = :row_limit::int as is_full
    from stored
), unstored as (
    select * from (
        select e.conversation_id, e.id, e.flow, e.requested_by, e.requested_via from recibo.executions e
        where cardinality(:flows::text[]) > 0 and e.turn = 0 and e.parent is null and e.flow || '' = any(:flows::text[])
            and (:tenant::text is null and e.tenant is null or e.tenant = :tenant::text)
            and (:ids::text[] is null or e.conversation_id = any(:ids::text[]))
            and (coalesce(:sort_by::text, 'thread_id') = 'thread_id'
                or e.id > (select min_id from bounds) and e.id < (select max_id from bounds))
            and (:sort_by::text is distinct from 'thread_id' or case when :is_descending::boolean
                then e.conversation_id > (select case when is_full then min_thread_id else '' end from bounds)
                else e.conversation_id <= (select case when is_full then max_thread_id
                    else (select max(conversation_id) from recibo.executions) end from bounds) end)
            and (:labels::text[] is null or e.id = any(array(
                select execution_id from recibo.labels where label = any(:labels::text[])
                    and execution_id > (select min_id from bounds) and execution_id < (select max_id from bounds))))
            and (coalesce(:status::text, 'idle') = 'idle' or e.conversation_id = any(:status_candidates::text[]))
            and recibo.is_in_scope(:scope::jsonb, e.tenant, e.flow, e.ancestor_flows, e.requested_by, e.requested_via)
            and not exists (select from recibo.threads t where t.conversation_id = e.conversation_id)
            and not exists (select from recibo.runs r where r.conversation_id = e.conversation_id and r.is_stateless)
        order by case when :sort_by::text <> 'thread_id' and :is_descending::boolean then e.id end desc,
            case when :sort_by::text <> 'thread_id' and not :is_descending::boolean then e.id end,
            case when :sort_by::text = 'thread_id' and :is_descending::boolean then e.conversation_id end desc,
            case when :sort_by::text = 'thread_id' and not :is_descending::boolean then e.conversation_id end
        offset 0) e
    where :status::text is null or :status::text = case
        when :status::text <> 'idle' or e.conversation_id = any(:status_candidates::text[])
        then (select thread_status from recibo.get_current_turn(e.conversation_id)) else 'idle' end
    limit :row_limit::int
), page as (
    select * from (
        select conversation_id, thread_id, sort_time, null as first_id, null as flow from stored
        union all
        select conversation_id, conversation_id, case when :sort_by::text <> 'thread_id' then recibo.get_id_time(id) end,
            id, flow
        from unstored) merged
    order by case when :sort_by::text is not null and :is_descending::boolean then sort_time end desc,
        case when :sort_by::text is not null then sort_time end,
        case when :sort_by::text is not null and :is_descending::boolean then thread_id end desc,
        case when :sort_by::text is not null then thread_id end
    offset :offset::int limit :limit::int
)
select p.conversation_id, p.thread_id, t.metadata::text, p.flow,
    coalesce(t.created_at, recibo.get_id_time(p.first_id)) as created_at,
    coalesce(t.updated_at, recibo.get_id_time(p.first_id)) as updated_at,
    case when :sort_by::text is null then (select count(*) from stored) + (select count(*) from unstored) end
        as match_count
from page p left join lateral (select * from recibo.threads where conversation_id = p.conversation_id offset 0) t on true
order by case when :is_descending::boolean then p.sort_time end desc, p.sort_time,
    case when :is_descending::boolean then p.thread_id end desc, p.thread_id;
