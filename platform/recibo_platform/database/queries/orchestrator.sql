-- The statements that orchestrators run to acquire, resume and commit executions.

-- name: commit_executions
-- Everything is written in one transaction. Rows arrive as JSON batches, and payloads as slices of `payloads`.
with execution_commit as (
    select * from json_to_recordset(:commits::json) as execution_commit(
        id text, token text, heads json, events int, opens boolean, progress boolean, stop text, seen bigint,
        records boolean, undoes boolean, start int, size int, error json, attention json, starts_on text,
        reserves boolean, result text, result_receipt text, result_position bigint, result_task text, result_start int,
        result_size int, event_batches json)
), locked as (
    select id, token from recibo.executions where id = any(array(select id from execution_commit))
        and (select set_config('lock_timeout', '250ms', true) is not null)
    order by id for no key update
), completed_calls as (
    -- The graph has already continued with this result. If the call has changed since its grant, nothing is written.
    update recibo.calls c
    set version = 1, receipt = p.result_receipt::json, state = 'completed', worker = null, due_at = null,
        position = p.result_position, settled_at = now(), done = c.done or p.result_task is not null,
        task = coalesce(p.result_task, c.task), output = substring(:payloads::bytea from p.result_start for p.result_size)
    from execution_commit p join locked l on l.id = p.id and l.token = p.token
    where c.id = p.result and c.id = any(array(select result from execution_commit)) and c.version = 0
        and exists (select from recibo.current_incarnation)
    returning p.id
), owned as (
    update recibo.executions e
    set heads = coalesce(p.heads, e.heads),
        events = e.events + p.events,
        owner = case when p.stop is null then e.owner end,
        token = case when p.stop is null then e.token end,
        -- A recorded value is a result immediately, so it takes the next result position.
        last_result_position = case when p.records then nextval('recibo.positions')
            else greatest(e.last_result_position, p.result_position) end,
        -- A result that arrived while the execution was parking leaves it runnable.
        runnable = coalesce(p.stop = 'released' or (p.stop = 'parked'
            and (e.last_result_position > p.seen or p.records)), false),
        takeovers = case when p.progress then 0 else e.takeovers end,
        traced = coalesce(p.seen, e.traced),
        attention = p.attention,
        status = case when p.stop in ('completed', 'failed') then p.stop when p.starts_on is not null then 'running'
            else e.status end,
        fingerprint = coalesce(p.starts_on, e.fingerprint),
        ended_at = case when p.stop in ('completed', 'failed') then now() end,
        output = substring(:payloads::bytea from p.start for p.size),
        error = p.error,
        undoes = e.undoes or p.undoes is true,
        needs_finalization = case when p.stop in ('completed', 'failed') then e.followed or p.opens or e.parent is not null
            or (e.undoes and p.stop = 'failed')
            or exists (select from recibo.calls c where c.id > e.id and c.id < e.id || '.' and c.settled_at is null
                and c.id is distinct from p.result)
            else false end
    from execution_commit p join locked l using (id)
    where e.id = p.id and e.id = any(array(select id from execution_commit)) and e.token = p.token
        and exists (select from recibo.current_incarnation)
        and (p.result is null or p.id in (select id from completed_calls))
    returning e.id, e.events - p.events as event_offset, e.runnable, e.needs_finalization, e.last_result_position,
        e.priority, e.fairness_key, p.event_batches,
        -- The position that the result of a direct grant will have, if no other result is recorded before it.
        case when p.reserves then nextval('recibo.positions') end as reserved_position,
        p.stop is not distinct from 'completed' and exists (
            select from recibo.calls c
            where (c.state = 'in_doubt' or c.alert) and c.id > e.id and c.id < e.id || '.') as has_alert
), capacity as materialized (
    -- The free capacity of each queue. Calls beyond it await admission. Once one call does, all later calls do too.
    select w.key as name, case
        when (select 1 from recibo.calls where name = w.key collate "C" and admission_queued_at is not null limit 1) = 1
            then 0
        else w.value::int - (select count(*) from (
            select from recibo.calls where name = w.key collate "C" and queued_at is not null limit w.value::int) q)
        end as capacity
    from json_each_text(:windows::json) w
), inserted_checkpoints as (
    insert into checkpoints (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint, metadata)
    select r.thread, r.ns, r.id, r.parent, recibo.compress_checkpoint(r.checkpoint, r.id, r.suffix),
        recibo.compress_metadata(r.metadata, r.thread)
    from json_to_recordset(:checkpoints::json) as r(
        execution text, thread text, ns text, id text, parent text, suffix text, checkpoint json, metadata json)
    join owned o on o.id = r.execution
    on conflict (thread_id, checkpoint_ns, checkpoint_id)
    do update set checkpoint = excluded.checkpoint, metadata = excluded.metadata
), blobs as (
    insert into checkpoint_blobs (thread_id, checkpoint_ns, channel, version, type, blob)
    select r.thread, r.ns, r.channel, r.version, r.type, substring(:payloads::bytea from r.start for r.size)
    from json_to_recordset(:blobs::json) as r(
        execution text, thread text, ns text, channel text, version text, type text, start int, size int)
    join owned o on o.id = r.execution
    on conflict do nothing
), writes as (
    insert into checkpoint_writes (thread_id, checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, blob)
    select r.thread, r.ns, r.checkpoint, r.task, r.path, r.idx, r.channel, r.type,
        substring(:payloads::bytea from r.start for r.size)
    from json_to_recordset(:writes::json) as r(
        execution text, thread text, ns text, checkpoint text, task text, path text, idx int,
        channel text, type text, start int, size int)
    join owned o on o.id = r.execution
    on conflict (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
    do update set channel = excluded.channel, type = excluded.type, blob = excluded.blob where excluded.idx < 0
), opened as (
    insert into recibo.calls (
        id, number, name, step, task, done, receipt, state, wait_reason, worker, due_at, queued_at, admission_queued_at,
        settled_at, position,
        priority, fairness_key, rank, undo, input, output, serialized_value, evidence, open_question)
    select r.id, o.event_offset + r.number, r.name, r.step, r.task, r.done, r.receipt::json, r.state, r.wait_reason,
        r.worker, now() + r.due * interval '1 second',
        case when r.queue_index <= m.capacity then now() end,
        case when r.queue_index > m.capacity then now() end,
        case when r.state = 'completed' then now() end,
        case when r.state = 'completed' then o.last_result_position end,
        o.priority, o.fairness_key, case when o.fairness_key is null then 0 end, r.undo is true,
        substring(:payloads::bytea from r.start for r.size),
        substring(:payloads::bytea from r.output_start for r.output_size),
        substring(:payloads::bytea from r.serialized_value_start for r.serialized_value_size),
        substring(:payloads::bytea from r.evidence_start for r.evidence_size),
        case when r.wait_reason in ('approval', 'answer') then recibo.summarize_question(r.id, r.receipt) end
    from json_to_recordset(:calls::json) as r(
        execution text, id text, number int, name text, step text, task text, done boolean, receipt text, state text,
        wait_reason text, worker text, due float8, queue_index int, undo boolean, start int, size int, output_start int,
        output_size int, serialized_value_start int, serialized_value_size int, evidence_start int, evidence_size int)
    join owned o on o.id = r.execution left join capacity m on m.name = r.name
    returning id, admission_queued_at
), done as (
    select r.id, r.task from json_to_recordset(:done::json) as r(execution text, id text, task text)
    join owned o on o.id = r.execution
), finished as (
    update recibo.calls c set done = true, task = d.task
    from done d where c.id = d.id and c.id = any(array(select id from done))
), inserted_events as (
    insert into recibo.events (execution_id, number, batch)
    select id, event_offset + b.number, recibo.compress_text(b.events, recibo.list_event_phrases(id))
    from owned, json_to_recordset(event_batches) as b(number int, events text)
)
select id, runnable, needs_finalization, date_part('epoch', now()) as now, awaiting_admission_ids,
    last_result_position, reserved_position, has_alert
from owned left join (
    select left(id, 28) as id, array_agg(id) as awaiting_admission_ids from opened
        where admission_queued_at is not null group by 1) l using (id)
where case when :blocks::text = '[]' then true
    else (select recibo.insert_payload_blocks(:blocks::text, :payloads::bytea, array(select id from owned))) end;

-- name: set_result_positions
with result as (
    select * from json_to_recordset(:results::json) as result(id text, token text, position bigint)
), locked as (
    select id, token from recibo.executions where id = any(array(select left(id, 28) from result))
        and (select set_config('lock_timeout', '250ms', true) is not null)
    order by id for no key update
)
update recibo.calls c set position = r.position
from result r join locked l on l.id = left(r.id, 28) and l.token = r.token
where c.id = r.id and c.id = any(array(select id from result)) and c.state = 'completed';

-- name: acquire_executions
-- The commit is asynchronous. If it is lost, the token fences the next commit and the execution stays runnable.
with candidates as (
    select e.id, e.fingerprint = '' as is_first_run, h.hosted
    from json_to_recordset(:graphs::json) as h(flow text, started_on text, hosted text, above smallint),
    lateral (
        select id, fingerprint, priority, rank from recibo.executions
        where runnable and flow = h.flow and fingerprint = h.started_on and priority > h.above
        order by priority desc, rank, id limit :limit::int for no key update skip locked) e
    where exists (select from recibo.leases where id = :owner::text and lease_until > now())
        and exists (select from recibo.current_incarnation)
        and (h.started_on <> '' or h.hosted in (select fingerprint from recibo.offered))
        and (select set_config('synchronous_commit', 'off', true)) is not null
    order by e.priority desc, e.fingerprint = '', e.rank, e.id limit :limit::int
), acquired as (
    update recibo.executions e
    set owner = :owner::text, token = :token::text, runnable = false, status = 'running', fingerprint = n.hosted,
        events = e.events + 1
    from candidates n where e.id = n.id and e.id = any(array(select id from candidates))
    returning e.*, n.is_first_run
), inserted_events as (
    insert into recibo.events (execution_id, number, type)
    select id, events, case when is_first_run then 'execution.started' else 'execution.resumed' end from acquired
)
select id, token, conversation_id, fingerprint, is_first_run, heads::text, takeovers, traced, released, traceparent,
    tracestate,
    priority, inherited is not null as has_inherited_calls, streamed, events as run_number, requested_by,
    parent is not null as is_child, restores is not null as is_restored,
    -- The subquery does not run for the first turn of a conversation.
    (turn > 0 or root is not null) and exists (
        select from recibo.executions r, lateral (
            select status, is_state_update from recibo.executions
            where conversation_id = r.conversation_id and turn = r.turn - 1 offset 0) p
        where r.id = coalesce(t.root, t.id)
            and (p.status <> 'completed' or p.is_state_update or r.base_turn is not null)) as follows_failed_turn,
    -- The loader returns null only for a context that it cannot decrypt.
    coalesce((select context from recibo.inputs where execution_id = coalesce(t.root, t.id)), '{}') as context,
    (select written_by from recibo.current_incarnation) as incarnation,
    (select case when recibo.get_payload_size(input) <= 8192 then input end
    from recibo.inputs where execution_id = t.id) as input
from acquired t order by priority desc, rank, id;

-- name: get_execution_input
select input, coalesce((
    select context from recibo.inputs
    where execution_id = (select coalesce(root, id) from recibo.executions where id = :id::text)), '{}') as context
from recibo.inputs where execution_id = :id::text;

-- name: read_journal
-- The fencing token, the last result position and the calls come from one snapshot.
select e.token, e.last_result_position, c.id, c.receipt::text, c.task, c.position, c.step = :step::text as in_step,
    case when c.step = :step::text then c.serialized_value end as serialized_value,
    case when c.serialized_value is null then c.output end as output,
    case when (c.step = :step::text) is not true then null
        when recibo.is_payload_reference(c.input) then recibo.slice_payload_reference(c.input, 0, 401)
        else substring(c.input for case when substring(c.input for 1) = '\xc1' then :encrypted_prefix_size::int
            else 401 end) end as input,
    case when c.requested is not null then c.input end as edited_input,
    date_part('epoch', c.opened_at) as opened_at, date_part('epoch', c.settled_at) as settled_at
from recibo.executions e
left join lateral (
    select * from recibo.calls where :step::text is not null and id > e.id and id < e.id || '.' and step = :step::text
    union all
    select * from recibo.calls
    where left(id, 28) = e.id and position > :after_position::bigint and (step = :step::text) is not true) c on true
where e.id = :id::text
order by c.position, c.id;

-- name: get_subgraph_head
-- One task's subgraph has a linear history. Steps order it; ids do not, since they use the clocks of different hosts.
select checkpoint_id from recibo.expanded_checkpoints
where thread_id = :thread_id::text and checkpoint_ns = :namespace::text
order by (metadata ->> 'step')::int desc limit 1;

-- name: list_step_runs
with step as (
    select checkpoint_ns, checkpoint_id, checkpoint from recibo.expanded_checkpoints
    where thread_id = :thread_id::text and :head::text in (checkpoint_id, metadata -> 'parents' ->> ''))
select '' as task_id, checkpoint_ns as path, array(select jsonb_object_keys(checkpoint -> 'versions_seen')) as nodes
    from step
union all
select w.task_id, w.task_path, '{}' from step s, lateral (
    select task_id, task_path from checkpoint_writes
    where thread_id = :thread_id::text and checkpoint_ns = s.checkpoint_ns and checkpoint_id = s.checkpoint_id
        and channel = '__return__' offset 0) w;

-- name: list_owned_executions
select id, token, last_result_position, case when status = 'queued' then date_part('epoch', now() - created_at) end
    as unstarted_seconds
from recibo.executions where owner = :owner::text;

-- name: list_inherited_calls
select i.id, c.receipt::text, coalesce(c.requested, c.input) as input
from recibo.executions e, unnest(e.inherited) with ordinality as i(id, ordinal) left join recibo.calls c
    on c.id = i.id collate "C"
where e.id = :id::text and i.id not in (
    select receipt ->> 'shares' from recibo.calls
    where id > :id::text and id < :id::text || '.' and receipt ->> 'shares' is not null)
order by i.ordinal;
