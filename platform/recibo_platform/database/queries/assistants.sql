-- The assistants of the Agent Server API. `tenant` is empty for a principal with no tenant.

-- name: get_assistant
select a.assistant_id::text, v.graph_id, v.name, v.description, v.metadata::text, v.settings, a.version, a.created_at,
    a.updated_at, a.created_by, a.is_shared
from recibo.assistants a, lateral (
    select * from recibo.assistant_versions
    where tenant = a.tenant and assistant_id = a.assistant_id and version = a.version offset 0) v
where a.tenant = :tenant::text and a.assistant_id = :assistant_id::uuid;

-- name: lock_assistant
select from recibo.assistants where tenant = :tenant::text and assistant_id = :assistant_id::uuid for update;

-- name: insert_assistant
insert into recibo.assistants (tenant, assistant_id, version, created_by, is_shared)
values (:tenant::text, :assistant_id::uuid, 0, :created_by::text, :is_shared::boolean)
on conflict do nothing
returning version;

-- name: add_assistant_version
with inserted as (
    insert into recibo.assistant_versions (tenant, assistant_id, version, graph_id, name, description, metadata, settings)
    select :tenant::text, :assistant_id::uuid, coalesce(max(version), 0) + 1, :graph_id::text, :name::text,
        :description::text, :metadata::jsonb, :settings::bytea
    from recibo.assistant_versions where tenant = :tenant::text and assistant_id = :assistant_id::uuid
    returning version
)
update recibo.assistants set version = (select version from inserted), updated_at = now()
where tenant = :tenant::text and assistant_id = :assistant_id::uuid;

-- name: set_assistant_version
update recibo.assistants set version = :version::int, updated_at = now()
where tenant = :tenant::text and assistant_id = :assistant_id::uuid;

-- name: delete_assistant
with deleted_crons as (
    delete from recibo.crons where tenant = :tenant::text and assistant_id = :assistant_id::uuid
)
delete from recibo.assistants where tenant = :tenant::text and assistant_id = :assistant_id::uuid;

-- name: list_assistant_versions
select v.assistant_id::text, v.graph_id, v.name, v.description, v.metadata::text, v.settings, v.version, v.created_at,
    v.created_at as updated_at, a.created_by, a.is_shared
from recibo.assistant_versions v, lateral (
    select * from recibo.assistants where tenant = v.tenant and assistant_id = v.assistant_id offset 0) a
where v.tenant = :tenant::text and v.assistant_id = :assistant_id::uuid and v.metadata @> all(:filters::jsonb[])
    and v.version = coalesce(:version::int, v.version)
order by v.version desc limit :limit::int offset :offset::int;

-- name: search_assistants
with candidates as (
    select a.assistant_id, v.graph_id, v.name, v.description, v.metadata, v.settings, a.version, a.created_at,
        a.updated_at, a.created_by, a.is_shared
    from recibo.assistants a, lateral (
        select * from recibo.assistant_versions
        where tenant = a.tenant and assistant_id = a.assistant_id and version = a.version offset 0) v
    where a.tenant = :tenant::text
    union all
    select id, flow, flow, null, :default_metadata::jsonb, null, 1, 'epoch', 'epoch', '', true
    from unnest(:default_ids::uuid[], :default_flows::text[]) as d(id, flow)
), matches as (
    select *, (case :sort_by::text
        when 'assistant_id' then assistant_id::text when 'graph_id' then graph_id when 'name' then name
        else to_char(
            case :sort_by::text when 'updated_at' then updated_at else created_at end at time zone 'UTC',
            'YYYYMMDDHH24MISSUS') end) collate "C" as sort_key
    from candidates
    where array['*', graph_id] && :readable_flows::text[]
        and (is_shared or created_by = :requester::text or array['*', graph_id] && :unrestricted_flows::text[])
        and metadata @> all(:filters::jsonb[]) and graph_id = coalesce(:graph_id::text, graph_id)
        and strpos(lower(name), lower(:name::text)) > 0
)
select assistant_id::text, graph_id, name, description, metadata::text, settings, version, created_at, updated_at,
    created_by, is_shared, count(*) over () as total_count
from matches
order by case when :is_ascending::boolean then sort_key end, sort_key desc, name, assistant_id
limit :limit::int offset :offset::int;
