-- The statements that the gateway runs.
-- Only a reservation, and a response that may lead to an effect, commit synchronously. Losing any other write costs at most one repeated model request.

-- name: get_calling_worker
select c.receipt::text, r.flow, r.id as payer, e.ended_at is not null as has_execution_ended,
    date_part('epoch', clock_timestamp()) as now
from recibo.calls c join recibo.executions e on e.id = left(c.id, 28)
join recibo.executions r on r.id = coalesce(e.root, e.id)
where c.id = :call_id::text;

-- name: get_calling_node
-- A response from before a retry of the execution may have caused its failure. It is therefore replayed only to a node
-- that made another call after receiving it.
select c.receipt::text, e.token, e.flow as own_flow, r.flow, r.id as payer, earlier.earlier_attempt_count,
    earlier.interrupted_attempts,
    date_part('epoch', clock_timestamp()) as now
from recibo.calls c join recibo.executions e on e.id = left(c.id, 28)
join recibo.executions r on r.id = coalesce(e.root, e.id)
cross join lateral (
    select count(*) as earlier_attempt_count, coalesce(array_agg(a.attempt) filter (where
        not exists (select from recibo.events v where v.execution_id = e.id and v.type = 'execution.retried'
            and v.at > a.at)
        or exists (
            select from recibo.calls o
            where o.id > e.id and o.id < e.id || '.' and o.task = c.task and o.number > c.number
                and o.receipt ->> 'kind' <> 'record')), '{}') as interrupted_attempts
    from (
        select attempt, min((record ->> 'at')::timestamptz) as at from recibo.model_requests
        where call_id = c.id and attempt <> :attempt::text group by attempt) a) earlier
where c.id = :call_id::text and e.token is not null and e.ended_at is null
    and exists (select from recibo.leases where id = e.owner and lease_until > now());

-- name: list_earlier_requests
select digest, match_keys, attempt, date_part('epoch', (record ->> 'at')::timestamptz) as started_at,
    date_part('epoch', (record ->> 'at')::timestamptz) + coalesce((record ->> 'seconds')::float8, 'infinity') as ended_at,
    (is_pinned or attempt = any(:earlier_attempts::text[]))
        and (response is not null or open_until > now()) is true as is_replayable, is_pinned
from recibo.model_requests
where call_id = :call_id::text and match_keys && :match_keys::text[] and attempt <> :attempt::text
    and replayed_by is distinct from :attempt::text and record ->> 'source' <> 'journal' and attempt not like '% (resent)'
order by is_pinned desc, id;

-- name: pin_model_responses
update recibo.model_requests set is_pinned = true
where call_id = :call_id::text and ((attempt = :attempt::text and is_delivered) or replayed_by = :attempt::text)
    and open_until is null and not is_pinned;

-- name: record_undelivered_response
-- The row stays replayable, because the client may have disconnected by crashing.
update recibo.model_requests set is_delivered = false, is_pinned = is_pinned and replayed_by is not null
where call_id = :call_id::text and id = :id::text;

-- name: discard_unreceived_response
-- No attempt has the changed id, so the row is neither pinned nor replayed. A replayed response is replayed again.
with discarded as (
    update recibo.model_requests set attempt = attempt || ' (resent)'
    where call_id = :call_id::text and (not is_pinned or record ->> 'source' = 'journal') and id = (
        select max(id) from recibo.model_requests
        where call_id = :call_id::text and attempt = :attempt::text and digest = :digest::text)
    returning match_keys, record ->> 'source' as source
)
update recibo.model_requests set replayed_by = null
where call_id = :call_id::text and id = (
    select r.id from recibo.model_requests r join discarded d on d.source = 'journal' and r.match_keys && d.match_keys
    where r.call_id = :call_id::text and r.replayed_by = :attempt::text
    order by r.digest = :digest::text desc, r.match_keys[1] = d.match_keys[1] desc, r.is_pinned, r.id desc limit 1);

-- name: take_recorded_response
-- Each response is replayed once for each attempt, so two equal requests get the two responses that they had before.
with replayed as (
    update recibo.model_requests set replayed_by = :attempt::text
    where call_id = :call_id::text and id = (
        select id from recibo.model_requests
        where call_id = :call_id::text and digest = :digest::text
            and (attempt = any(:earlier_attempts::text[]) or (is_pinned and attempt <> :attempt::text))
            and response is not null and replayed_by is distinct from :attempt::text
        order by is_pinned desc, id limit 1 for no key update skip locked)
    returning response, record::text
)
select (select response from replayed) as response, (select record from replayed) as record, exists (
    select from recibo.model_requests
    where call_id = :call_id::text and digest = :digest::text and attempt = any(:earlier_attempts::text[])
        and open_until > now()
        and last_heartbeat_at > now() - interval '5 seconds'
) as is_in_flight;

-- name: list_continuations
select keys, size_bytes,
    case when sum(size_bytes) over (order by request_id rows unbounded preceding) <= :max_bytes::bigint then (
        select continuation from recibo.model_requests where call_id = found.call_id and id = found.request_id
    ) end as continuation
from (
    select latest.call_id, latest.request_id, array_agg(requested.key) as keys, (
        select octet_length(continuation) from recibo.model_requests
        where call_id = latest.call_id and id = latest.request_id
    ) as size_bytes
    from unnest(:keys::text[]) requested (key)
    cross join lateral (
        select call_id, request_id from recibo.continuation_keys where key = requested.key collate "C"
        order by request_id desc limit 1) latest
    group by latest.call_id, latest.request_id) found;

-- name: reserve_budget
with reserved as (
    insert into recibo.spending as s (execution_id, tokens, usd)
    select :payer::text, :tokens::bigint, :usd::numeric
    where (:tokens::bigint <= :max_tokens::bigint) is not false and (:usd::numeric <= :max_usd::numeric) is not false
    on conflict (execution_id) do update set tokens = s.tokens + excluded.tokens, usd = s.usd + excluded.usd
    where (s.tokens + excluded.tokens <= :max_tokens::bigint) is not false
        and (s.usd + excluded.usd <= :max_usd::numeric) is not false
    returning 1
), upserted_request as (
    insert into recibo.model_requests (call_id, id, attempt, digest, record, open_until, reserved_tokens, reserved_usd,
        payer, match_keys)
    select :call_id::text, :id::text, :attempt::text, :digest::text, :record::json,
        now() + :open_seconds::float8 * interval '1 second', :tokens::bigint, :usd::numeric, :payer::text,
        :match_keys::text[]
    from reserved
    on conflict (call_id, id) do update
    set open_until = excluded.open_until, reserved_tokens = excluded.reserved_tokens, reserved_usd = excluded.reserved_usd,
        payer = excluded.payer
)
select exists (select from reserved) as is_reserved, (coalesce(s.tokens, 0) - open_reservations.tokens)::bigint as tokens,
    coalesce(s.usd, 0) - open_reservations.usd as usd
from (
    select coalesce(sum(reserved_tokens), 0) as tokens, coalesce(sum(reserved_usd), 0) as usd from recibo.model_requests
    where not exists (select from reserved) and open_until > now() and payer = :payer::text
        -- This timeout exceeds that of a replay, because counting a live reservation as spent could fail the execution.
        and last_heartbeat_at > now() - interval '10 seconds') open_reservations
left join recibo.spending s on s.execution_id = :payer::text;

-- name: renew_model_request
insert into recibo.model_requests (call_id, id, attempt, digest, record, match_keys, open_until)
select :call_id::text, :id::text, :attempt::text, :digest::text, :record::json, :match_keys::text[],
    now() + :open_seconds::float8 * interval '1 second'
where set_config('synchronous_commit', 'off', true) is not null
    and exists (select from recibo.executions where id = left(:call_id::text, 28) collate "C" for key share)
on conflict (call_id, id) do update set last_heartbeat_at = now() where model_requests.open_until is not null;

-- name: save_model_request
-- The request of a cancelled call can end after an erasure, which must not be undone by storing its response.
-- Only a removal holds a conflicting lock. It locks `spending` later, so this statement must lock in the same order.
with stored_call as materialized (
    select from recibo.executions where id = left(:call_id::text, 28) collate "C" for key share
), corrected as (
    update recibo.spending set tokens = tokens + :tokens::bigint, usd = usd + :usd::numeric
    where execution_id = :payer::text and (:tokens::bigint <> 0 or :usd::numeric <> 0)
        and (select count(*) from stored_call) >= 0
    returning 1
), inserted_keys as (
    insert into recibo.continuation_keys (call_id, request_id, key)
    select :call_id::text, :id::text, unnest(:continuation_keys::text[]) from stored_call on conflict do nothing
)
insert into recibo.model_requests (call_id, id, attempt, digest, record, response, continuation, prompt, match_keys,
    open_until)
select :call_id::text, :id::text, :attempt::text, :digest::text, :record::json, :response::bytea, :continuation::bytea,
    :prompt::bytea, :match_keys::text[], now() + :open_seconds::float8 * interval '1 second'
where case when :match_keys::text[] is null then set_config('synchronous_commit', 'off', true) is not null else true end
    and (select count(*) from corrected) >= 0 and exists (select from stored_call)
on conflict (call_id, id) do update
set record = excluded.record, response = excluded.response, continuation = excluded.continuation, prompt = excluded.prompt,
    open_until = excluded.open_until, reserved_tokens = 0, reserved_usd = 0;
