-- The reads behind the API's responses.
-- Placeholders in braces are replaced with fixed SQL fragments. Values are always passed as parameters.

-- name: list_executions
-- The statuses `waiting` and `needs_attention` are derived from the calls, so no writer has to maintain them.
with flows as materialized (select name, fingerprint, version from recibo.flows)
select * from (
    select {id} as id, e.conversation_id, e.flow, e.status as stored_status, e.attention::text, e.labels::text,
        e.tenant, e.ancestor_flows, e.requester_display_name,
        e.requested_by, e.requested_via, e.traceparent, e.created_at, e.ended_at, t.receipt::text as attention_receipt,
        t.id as attention_call_id, t.quarantine ->> 'cause' as quarantine_cause, s.has_no_orchestrator,
        e.priority, e.streamed, e.parent, e.forked_from, e.start_at, e.deadline, e.fingerprint, e.labels as label_map,
        (select version from recibo.graphs where fingerprint = e.fingerprint) as version, e.superseded,
        case when e.status not in ('completed', 'cancelled') and e.fingerprint <> '' then (
            select version from flows where name = e.flow and fingerprint <> e.fingerprint) end as moves_to,
        case when not e.undoes or e.status not in ('failed', 'cancelled') then null
            when exists (
                select from recibo.calls where undo and left(id, 28) = e.id and state not in ('failed', 'cancelled'))
                or exists (select from recibo.calls where id = e.undoing collate "C" and (settled_at is null or alert))
                then 'running'
            when e.undoing is not null then 'done' end as undo,
        -- An execution without a graph has the result of its only call.
        case when e.turn is null and e.status = 'failed' then (
            select receipt ->> 'error' from recibo.calls c where c.id > e.id and c.id < e.id || '.')
            else e.error::text end as error,
        case when not :with_output::boolean then null when e.turn is null then (
            select output from recibo.calls c where c.id > e.id and c.id < e.id || '.')
            else e.output end as output,
        case
            when e.ended_at is not null then e.status
            when e.attention is not null or t.receipt is not null or s.has_no_orchestrator then 'needs_attention'
            when e.status = 'queued' then 'queued'
            when e.owner is null and not e.runnable and e.turn is not null then 'waiting'
            when exists (
                select from recibo.calls c
                where c.wait_reason in ('approval', 'answer') and c.id > e.id and c.id < e.id || '.') then 'waiting'
            else 'running'
        end as status
    from {source}
    left join lateral (
        select id, receipt, quarantine from recibo.calls c
        where (c.state = 'in_doubt' or c.alert) and c.id > e.id and c.id < e.id || '.'
        order by c.quarantine is null, c.alert, c.id limit 1) t on true
    cross join lateral (
        select e.ended_at is null and e.owner is null and e.fingerprint <> ''
            and not exists (select from recibo.leases where e.fingerprint = any(serves) and lease_until > now())
            and e.fingerprint <> (select fingerprint from flows where name = e.flow)
            as has_no_orchestrator) s
) e
where {filters}
order by {order} limit :limit::int;

-- name: count_executions_needing_attention
select count(*) as execution_count from (
    select id from ({unfinished}) e
    union select left(id, 28) from recibo.calls where state = 'in_doubt' or alert) needing_attention;

-- name: list_call_records
select id, number, receipt::text, coalesce(queued_at, admission_queued_at) is not null as is_queued, input, requested,
    evidence, output, opened_at, settled_at,
    preceding_bytes + size >= :page_bytes::int as fills_page, k.owner_call_id as key_owner_call_id,
    k.undone as is_key_undone,
    array(select record::text from recibo.model_requests m where m.call_id = sized.id order by m.id) as model_requests
from (
    -- A page ends early once it has `page_bytes` of payloads, which bounds the size of a response.
    select *, sum(size) over (order by number) - size as preceding_bytes
    from (
        select *, recibo.get_payload_size(input) + coalesce(recibo.get_payload_size(output), 0)
            + coalesce(recibo.get_payload_size(evidence), 0) as size from recibo.calls
        -- Pages follow the order of events, because call ids are not ordered by time.
        where id = any(array(
            select call_id from recibo.expanded_events
            where execution_id = :execution_id::text and row_number > :after::int and number > :after::int
                and type = 'call.opened'
            order by row_number, number limit :limit::int) || :call_id::text)) page
) sized
left join lateral (
    select owner_call_id, undone from recibo.business_keys where effect = sized.name
        and key = sized.receipt ->> 'key' offset 0
) k on true
where preceding_bytes < :page_bytes::int order by number;

-- name: list_questions
select id, receipt, input, opened_at, due_at, requested_by, requester_display_name, tenant, flow, ancestor_flows,
    preceding_bytes + recibo.get_payload_size(input) >= :page_bytes::int as fills_page,
    (select schema from recibo.schemas where digest = sized.receipt::json ->> 'schema') as schema,
    (select schema from recibo.schemas where digest = sized.receipt::json #>> '{ballot,schema}') as input_schema,
    now() as now
from (
    select *, sum(recibo.get_payload_size(input)) over (order by id) - recibo.get_payload_size(input) as preceding_bytes
    from (
        -- Each wait reason is scanned separately, because only then does the index return calls in id order.
        select q.* from unnest(array['approval', 'answer']) as h(wait_reason), lateral (
            select c.id, c.receipt::text, c.input, c.opened_at, c.due_at, e.requested_by, e.requester_display_name,
                e.tenant, e.flow, e.ancestor_flows
            from recibo.calls c join recibo.executions e on e.id = left(c.id, 28)
            where c.wait_reason = h.wait_reason and c.id > :after::text and c.id < :last::text
                and (e.ended_at is null or e.undoing = c.id collate "default")
                -- The scope applies before the limit, so that a page's cursor is the id of a visible question.
                and recibo.is_question_in_scope(:scope::jsonb, c.open_question)
            order by c.id limit :limit::int) q
        order by id limit :limit::int) page
) sized
where preceding_bytes < :page_bytes::int order by id;

-- name: list_events
-- A timeline is complete when its execution has ended and has no open call. Only the last page checks that.
with e as materialized (
    select id, ended_at is not null and not needs_finalization and events <= :after::int::bigint + :limit::int
        and not exists (
        select from recibo.calls c where c.id > e.id and c.id < e.id || '.'
            and c.state in ('pending', 'running')) as is_complete
    from recibo.executions e where id = :id::text
)
select v.number, v.at, v.type, v.call_id, v.detail::text, e.is_complete
from e
left join lateral (
    select * from recibo.expanded_events where execution_id = e.id and row_number > :after::int and number > :after::int
    order by row_number, number limit :limit::int) v on true
order by v.number;

-- name: list_ended_ids
select id from recibo.executions where id = any(:ids::text[]) and ended_at is not null
union all
select id from recibo.calls where id = any(:ids::text[]) and settled_at is not null;

-- name: get_conversation
select l.flow, s.id as state_of, s.heads ->> '' as head,
    exists (
        select from recibo.executions where conversation_id = :conversation_id::text and ended_at is null
            and turn > coalesce((
            select max(turn) from recibo.executions where conversation_id = :conversation_id::text
                and status = 'completed'), -1)
    ) as is_busy,
    (select id from recibo.executions where conversation_id = :conversation_id::text and turn <= s.turn
        and status = 'completed'
    order by turn desc limit 1) as last_completed_id
from (select flow from recibo.executions where conversation_id = :conversation_id::text and turn >= 0
    order by turn limit 1) l
left join (
    select id, turn, heads from recibo.executions
    where conversation_id = :conversation_id::text and coalesce(id = :at::text, status in ('running', 'completed'))
    order by turn desc limit 1) s on true;

-- name: list_turns
select e.id, e.turn,
    (select input from recibo.inputs where execution_id = e.id and recibo.get_payload_size(input) <= :max_input_bytes::int) as input
from recibo.executions e where conversation_id = :conversation_id::text and turn < :before::int
order by turn desc limit :limit::int;

-- name: list_channel_values
-- A value is stored in the checkpoint or in a blob. The blob takes precedence.
-- Without `offset 0`, the checkpoint would be expanded again for each channel.
select v.key as name, (c.checkpoint -> 'channel_values' -> v.key)::text as inline, b.type, b.blob
from (
    select thread_id, checkpoint from recibo.expanded_checkpoints
    where thread_id = :conversation_id::text and checkpoint_ns = '' and checkpoint_id = :head::text offset 0) c
cross join jsonb_each_text(c.checkpoint -> 'channel_versions') v
left join lateral (
    select type, blob from checkpoint_blobs
    where thread_id = c.thread_id and checkpoint_ns = '' and channel = v.key collate "C" and version = v.value collate "C"
    offset 0) b on true;
