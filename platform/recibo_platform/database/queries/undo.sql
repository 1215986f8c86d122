-- Compensation after an execution has failed or was cancelled.
-- Each statement runs under the execution's lock.

-- name: check_undo_blocked
-- The first undo waits for every open call. A later one waits for the previous undo, and for an operator if that failed.
-- Every undo waits for a quarantined call, whose receipt may declare an undo.
select case
    when exists (
        select from recibo.calls
        where (state = 'in_doubt' or alert) and id > :id::text and id < :id::text || '.' and quarantine is not null)
    then true
    when :undoing::text is null
    then exists (select from recibo.calls where id > :id::text and id < :id::text || '.' and settled_at is null)
    else exists (select from recibo.calls where id = :undoing::text and (settled_at is null or alert)) end as is_blocked;

-- name: check_pending_undo
select exists (select from recibo.calls where undo and left(id, 28) = :id::text
    and state = 'completed') as has_pending_undo;

-- name: take_next_undo
update recibo.calls set undo = false
where id = (
    select id from recibo.calls where undo and left(id, 28) = :id::text and state = 'completed'
    order by position desc limit 1)
returning id, receipt::text, input, output;

-- name: insert_undo_call
with undone_key as (
    update recibo.business_keys set undone = true
    where effect = :effect::text and key = :key::text and owner_call_id = :undoes::text
), updated_execution as (
    update recibo.executions set undoing = :call_id::text where id = :id::text returning events, priority, fairness_key
)
insert into recibo.calls (id, number, name, done, receipt, state, priority, fairness_key, rank, input)
select :call_id::text, events + 1, :name::text, true, :receipt::json, 'pending', priority, fairness_key, 0,
    :input::bytea from updated_execution;

-- name: find_undone_event
select number from recibo.events where execution_id = :id::text and type = 'execution.undone' limit 1;
