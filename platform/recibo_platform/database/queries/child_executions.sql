-- Executions that a call of another execution started.

-- name: get_child_request
select c.input, e.labels::text, e.priority, e.depth, e.requested_via, e.requester_display_name, e.tenant,
    e.ancestor_flows || e.flow as ancestor_flows
from recibo.calls c join recibo.executions e on e.id = left(c.id, 28) where c.id = :id::text;

-- name: link_children_to_parents
-- A restore may have erased an earlier child of the parent, so the child inherits `restores` too.
update recibo.executions e
set parent = a.call, root = coalesce(p.root, p.id), depth = p.depth + 1, restores = p.restores,
    repeated_by = p.repeated_by
from json_to_recordset(:children::json) as a(id text collate "C", call text collate "C"),
lateral (select * from recibo.executions where id = left(a.call, 28) offset 0) p
where e.id = a.id and e.id = any(array(select json_array_elements(:children::json) ->> 'id'));

-- name: get_child_outcome
-- A child is finished when it has ended, its effects have settled, and its undo is done.
select status, output, error::text,
    ended_at is not null and not needs_finalization and not exists (
        select from recibo.calls c where c.id > e.id and c.id < e.id || '.'
            and (c.settled_at is null or c.alert)) as is_finished
from recibo.executions e where id = :id::text;

-- name: mark_parent_call_due
update recibo.calls set due_at = least(due_at, now()), version = version + 1 where id = :call_id::text and wait_reason = 'child';

-- name: orphan_children
-- A child that has ended but is not finished orphans its own children, and can no longer be retried.
update recibo.executions set orphaned = true, due_at = now(), needs_finalization = ended_at is not null
where id = any(array(
    select id from recibo.executions e
    where parent > :id::text and parent < :id::text || '.' and not orphaned
        and (select settled_at is null from recibo.calls where id = e.parent)
    order by id for no key update));

-- name: find_open_call
select id from recibo.calls where id = :call_id::text and settled_at is null;
