-- The crons of the Agent Server API. `tenant` is empty for a principal with no tenant.

-- name: insert_cron
insert into recibo.crons (cron_id, tenant, assistant_id, graph_id, thread_id, conversation_id, schedule, timezone,
    end_time, is_enabled, metadata, payload, identity, created_by, next_at)
values (:cron_id::uuid, :tenant::text, :assistant_id::uuid, :graph_id::text, :thread_id::text, :conversation_id::text,
    :schedule::text, :timezone::text, :end_time::timestamptz, :is_enabled::boolean, :metadata::jsonb, :payload::bytea,
    :identity::bytea, :created_by::text, to_timestamp(:next_at::float8));

-- name: get_cron
select cron_id::text, assistant_id::text, graph_id, thread_id, schedule, timezone, end_time, is_enabled, metadata::text,
    payload, created_by, created_at, updated_at, next_at, 1::bigint as total_count
from recibo.crons where cron_id = :cron_id::uuid and tenant = :tenant::text;

-- name: update_cron
-- A firing that is already due survives an update that leaves the schedule unchanged. The principal is part of a
-- run's idempotency key, so it can't change while a firing may be repeated.
update recibo.crons set schedule = :schedule::text, timezone = :timezone::text, end_time = :end_time::timestamptz,
    is_enabled = :is_enabled::boolean, metadata = :metadata::jsonb, payload = :payload::bytea,
    identity = coalesce(:identity::bytea, identity), created_by = :created_by::text, updated_at = clock_timestamp(),
    next_at = case
        when (schedule, timezone, end_time, is_enabled)
            is not distinct from (:schedule::text, :timezone::text, :end_time::timestamptz, :is_enabled::boolean)
        then next_at else to_timestamp(:next_at::float8) end
where cron_id = :cron_id::uuid and updated_at = :expected_updated_at::timestamptz
    and (claimed_until is null or created_by = :created_by::text)
returning cron_id::text;

-- name: delete_cron
delete from recibo.crons where cron_id = :cron_id::uuid;

-- name: search_crons
with matches as (
    select *, (case :sort_by::text
        when 'cron_id' then cron_id::text when 'assistant_id' then assistant_id::text when 'thread_id' then thread_id
        else to_char(
            case :sort_by::text when 'updated_at' then updated_at when 'next_run_date' then next_at
                when 'end_time' then end_time else created_at end at time zone 'UTC',
            'YYYYMMDDHH24MISSUS') end) collate "C" as sort_key
    from recibo.crons
    where tenant = :tenant::text and array['*', graph_id] && :readable_flows::text[]
        and (created_by = :requester::text or array['*', graph_id] && :unrestricted_flows::text[])
        and metadata @> all(:filters::jsonb[]) and assistant_id = coalesce(:assistant_id::uuid, assistant_id)
        and (:thread_id::text is null or thread_id = :thread_id::text)
        and (:created_by::text is null or created_by = :created_by::text)
        and is_enabled = coalesce(:is_enabled::boolean, is_enabled)
)
select cron_id::text, assistant_id::text, graph_id, thread_id, schedule, timezone, end_time, is_enabled, metadata::text,
    payload, created_by, created_at, updated_at, next_at, count(*) over () as total_count
from matches order by case when :is_ascending::boolean then sort_key end, sort_key desc, cron_id
limit :limit::int offset :offset::int;

-- name: list_due_crons
select cron_id::text from recibo.crons
where next_at <= now() and (claimed_until is null or claimed_until < now()) order by next_at limit :limit::int;

-- name: claim_due_cron
-- A firing that was due before a restore may have run and been lost.
update recibo.crons set claimed_until = now() + :claim_seconds::float8 * interval '1 second'
where cron_id = :cron_id::uuid and next_at <= now() and (claimed_until is null or claimed_until < now())
    and exists (select from recibo.current_incarnation)
returning thread_id, conversation_id, schedule, timezone, end_time, metadata::text, payload, identity,
    next_at as due_at, date_part('epoch', now()) as now,
    date_part('epoch', next_at) < (select restored_at from recibo.incarnation where id = 1) as is_before_restore;

-- name: advance_cron
-- An update of the schedule since the claim has set its own `next_at`.
update recibo.crons set claimed_until = null,
    next_at = case when next_at = :due_at::timestamptz then to_timestamp(:next_at::float8) else next_at end
where cron_id = :cron_id::uuid;
