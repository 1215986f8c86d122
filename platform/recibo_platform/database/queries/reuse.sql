-- Calls without a business key that reuse the result of an earlier call, which the receipt's key `shares` names.

-- name: get_reused_call
select receipt::text, output, case when requested is not null then input end as edited_input,
    recibo.must_wait_for(c, :call_id::text) as is_pending, recibo.get_undo_state(c) is not distinct from 'done' as is_undone
from recibo.calls c where id = :reused_call_id::text;

-- name: list_reusable_calls
-- For a fork, this includes the calls of its family that precede its checkpoint. The later ones are in `inherited`.
select c.id, c.input, c.requested
from recibo.executions e, lateral (
    select e.id union select e.origin union select id from recibo.executions where origin = e.origin) relative,
lateral (select * from recibo.calls where id > relative.id and id < relative.id || '.' offset 0) c
where e.id = :id::text and c.name = :name::text and (:kind::text = 'child' or c.state not in ('failed', 'cancelled'))
    and c.receipt ->> 'kind' = :kind::text and c.receipt ->> 'key' is null and c.receipt ->> 'undoes' is null
    and (relative.id = e.id or (c.receipt ->> 'shares' is null and c.id <> all(coalesce(e.inherited, '{}'))))
order by relative.id = e.id, c.number;

-- name: list_failed_turn_calls
-- Of the current turn, which is the execution or its root, only the calls that reuse a result are returned.
-- A state update doesn't end the range of turns, and a branch extends it to the turn that it continues.
with recursive current_turn as (
    select r.conversation_id, r.turn, r.base_turn from recibo.executions e,
    lateral (select * from recibo.executions where id = coalesce(e.root, e.id) offset 0) r where e.id = :id::text
), completed_turn as (
    select turn, heads from recibo.executions
    where conversation_id = (select conversation_id from current_turn) and turn < (select turn from current_turn)
        and status = 'completed'
    order by turn desc limit 1
), last_run as (
    select coalesce((
        select turn from recibo.executions
        where conversation_id = (select conversation_id from current_turn) and turn < (select turn from current_turn)
            and status = 'completed' and not is_state_update
        order by turn desc limit 1), -1) as turn
), base as (
    select case when :includes_all::boolean then -1 else coalesce(c.base_turn, least(l.turn, (
        select min(base_turn) from recibo.executions
        where conversation_id = c.conversation_id and turn > l.turn and turn < c.turn))) end as turn
    from current_turn c, last_run l
), tree as (
    select id, turn, heads, parent, ended_at from recibo.executions
    where conversation_id = (select conversation_id from current_turn) and turn <= (select turn from current_turn)
        and turn > (select turn from base)
    union all
    select child.id, t.turn, t.heads, child.parent, child.ended_at from tree t,
    lateral (select * from recibo.executions where parent > t.id and parent < t.id || '.' offset 0) child
)
select c.id, c.receipt::text, c.step, c.task, c.input, c.requested, c.output, c.undo_state,
    t.turn, case when t.turn > coalesce((select turn from completed_turn), -1) then t.heads::text end as heads,
    t.parent, t.ended_at is not null as has_ended,
    t.turn = (select turn from current_turn) and not :includes_all::boolean as is_current,
    coalesce((select heads::text from completed_turn), '{}') as completed_heads
from tree t, lateral (
    select *, recibo.get_undo_state(k) as undo_state from recibo.calls k where id > t.id and id < t.id || '.' offset 0) c
where c.receipt ->> 'kind' in ('effect', 'child') and c.receipt ->> 'undoes' is null
    and (t.turn < (select turn from current_turn) or :includes_all::boolean or c.receipt ->> 'shares' is not null)
order by t.turn, t.id, c.number;
