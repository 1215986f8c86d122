-- The thread metadata to which the filters of a project's `Auth` handlers apply, on /v1, A2A and MCP.

-- name: list_execution_threads
select e.id as execution_id, coalesce(t.thread_id, r.conversation_id) as thread_id,
    coalesce(t.metadata, '{}')::text as metadata
from recibo.executions e
join recibo.executions r on r.id = coalesce(e.root, e.id)
left join recibo.threads t on t.conversation_id = r.conversation_id
where e.id = any(:ids::text[]) and t.deleted_at is null;

-- name: get_conversation_thread
select coalesce(t.thread_id, c.id) as thread_id, coalesce(t.metadata, '{}')::text as metadata, t.created_by,
    t.deleted_at is not null as is_deleted,
    t.metadata is null and not exists (select from recibo.executions where conversation_id = c.id) as is_new
from (select :conversation_id::text as id) c left join recibo.threads t on t.conversation_id = c.id;
