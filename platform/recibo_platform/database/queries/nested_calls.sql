-- The effects and questions that a specialist requests. The receipt's key `parent_call_id` names their delegation.

-- name: get_nested_call_scope
select e.released, e.inherited is not null as has_inherited_calls,
    e.turn > 0 or e.root is not null as may_follow_failed_turn,
    (select count(*) from recibo.calls c
    where c.id > e.id and c.id < e.id || '.' and c.receipt ->> 'parent_call_id' = :parent_call_id::text) as nested_count
from recibo.executions e where e.id = left(:parent_call_id::text, 28);

-- name: list_nested_calls
select id, name, receipt ->> 'kind' as kind, state, receipt ->> 'shares' as reused_call_id,
    date_part('epoch', opened_at) as opened_at, date_part('epoch', settled_at) as settled_at
from recibo.calls
where id > left(:parent_call_id::text, 28) and id < left(:parent_call_id::text, 28) || '.'
    and receipt ->> 'parent_call_id' = :parent_call_id::text
order by number;

-- name: list_equal_effects
-- For a fork, this includes the calls of its family that precede its checkpoint. The later ones are in `inherited`.
select c.id, c.receipt ->> 'parent_call_id' as parent_call_id,
    case when c.receipt ->> 'input_identity' is distinct from :identity::text then c.input end as edited_input,
    coalesce((
        select state in ('failed', 'cancelled') or receipt ->> 'withdrawal' is not null from recibo.calls
        where id = (c.receipt ->> 'parent_call_id') collate "C"), false) as is_parent_abandoned,
    coalesce(relative.id = e.id and c.step = p.step and c.task = p.task and exists (
        select from recibo.expanded_events v
        where v.execution_id = e.id and v.row_number > c.number and v.number < p.number and v.type = 'call.completed'
            and v.call_id = coalesce(c.receipt ->> 'parent_call_id', c.id collate "default")), false) as precedes_in_task
from recibo.calls p,
lateral (select * from recibo.executions where id = left(p.id, 28) offset 0) e,
lateral (select e.id union select e.origin union select id from recibo.executions where origin = e.origin) relative,
lateral (select * from recibo.calls where id > relative.id and id < relative.id || '.' offset 0) c
where p.id = :parent_call_id::text and c.name = :name::text and c.state not in ('failed', 'cancelled')
    and (c.receipt ->> 'input_identity' = :identity::text or c.requested is not null)
    and c.receipt ->> 'kind' = 'effect' and c.receipt ->> 'key' is null and c.receipt ->> 'undoes' is null
    and (relative.id = e.id or (c.receipt ->> 'shares' is null and c.id <> all(coalesce(e.inherited, '{}'))))
order by relative.id = e.id, c.number;

-- name: list_unmatched_retried_effects
with calls as materialized (
    select id, number, name, state, receipt ->> 'parent_call_id' as parent_call_id,
        receipt ->> 'input_identity' as input_identity, receipt ->> 'shares' as reused_call_id,
        receipt ->> 'withdrawal' as withdrawal
    from recibo.calls
    where id > left(:parent_call_id::text, 28) and id < left(:parent_call_id::text, 28) || '.'
        and name in (:name::text, :specialist::text)
)
select c.id from calls d join calls c on c.parent_call_id = d.id
where d.id <> :parent_call_id::text and d.name = :specialist::text and d.input_identity = :task_identity::text
    and (d.state in ('failed', 'cancelled') or d.withdrawal is not null)
    and c.name = :name::text and c.state not in ('failed', 'cancelled')
    and not exists (
        select from calls m where m.parent_call_id = :parent_call_id::text
            and (m.input_identity = c.input_identity or m.reused_call_id = c.id))
order by c.number;

-- name: insert_nested_call
-- The call is `done`, because no graph task requests it again. The transaction holds the execution's lock.
with updated_execution as (
    update recibo.executions set undoes = undoes or :has_undo::boolean where id = left(:parent_call_id::text, 28)
    returning events, priority, fairness_key
)
insert into recibo.calls (
    id, number, name, step, task, done, receipt, state, priority, fairness_key, rank, undo, input, evidence)
select :call_id::text, e.events + 1, :name::text, p.step, p.task, true, :receipt::json, 'pending', e.priority,
    e.fairness_key, 0, :has_undo::boolean, :input::bytea, :evidence::bytea
from updated_execution e, recibo.calls p where p.id = :parent_call_id::text;

-- name: get_nested_result
select case when recibo.get_payload_size(output) <= :max_inline_bytes::int then output end as output,
    coalesce(recibo.get_payload_size(output), 0) as output_size,
    coalesce(substring(output for 1) = '\xc1' and not recibo.is_payload_reference(output), false) as is_output_encrypted,
    case when requested is not null and recibo.get_payload_size(input) <= :max_inline_bytes::int then input end
        as edited_input
from recibo.calls where id = :id::text;

-- name: read_output_chunk
-- An encrypted output has one segment for each chunk, and a segment is slightly longer than its chunk.
select case when recibo.is_payload_reference(output)
    then recibo.slice_payload_reference(output, :chunk_index::int * :chunk_size::int, :chunk_size::int)
    else substring(output from :chunk_index::int * size + 1 for size) end as data
from recibo.calls,
lateral (select case when substring(output for 1) = '\xc1' then :encrypted_chunk_size::int
    else :chunk_size::int end as size) segment
where id = :id::text and output is not null;

-- name: stop_execution
-- The fencing token is revoked, so no commit of the execution's orchestrator can clear the attention.
update recibo.executions set attention = :attention::json, runnable = false, owner = null, token = null
where id = :id::text;
