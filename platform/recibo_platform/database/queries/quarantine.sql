-- Calls whose receipt can't be parsed. Neither statement changes a receipt, or waits for a lock.

-- name: quarantine_call
-- The call leaves every queue, and `quarantine` keeps what its release restores. A signal or a child can make a
-- quarantined call due, so the statement also applies to such a call.
with locked_execution as (
    select id from recibo.executions where id = left(:id::text, 28) for no key update skip locked
), locked_call as (
    select id, quarantine is null as is_new from recibo.calls
    where id = :id::text and exists (select from locked_execution) and receipt::text = :receipt::text
        and (quarantine is null or due_at is not null)
    for no key update skip locked
), quarantined as (
    update recibo.calls c
    set version = version + 1, alert = true, due_at = null, queued_at = null, admission_queued_at = null,
        quarantine = coalesce(quarantine, jsonb_build_object(
            'cause', :cause::text, 'alert', alert, 'queued', coalesce(queued_at, admission_queued_at) is not null))
            || jsonb_build_object('due_at', due_at)
    where id = (select id from locked_call)
), numbered as (
    update recibo.executions set events = events + 1
    where id = (select left(id, 28) from locked_call where is_new) returning id, events
)
insert into recibo.events (execution_id, number, type, call_id, detail)
select id, events, 'execution.needs_attention', :id::text, json_build_object('message', :message::text) from numbered
returning call_id as id;

-- name: list_quarantined_calls
select id, receipt::text from recibo.calls
where (state = 'in_doubt' or alert) and id > :after::text and quarantine is not null order by id limit :limit::int;

-- name: release_quarantined_call
-- The finalization of an ended execution has skipped the call, so it runs again.
with locked_execution as (
    select id from recibo.executions where id = left(:id::text, 28) for no key update skip locked
), released as (
    update recibo.calls
    set version = version + 1, quarantine = null, alert = (quarantine -> 'alert')::boolean,
        open_question = case when wait_reason in ('approval', 'answer') then recibo.summarize_question(id, receipt::text) end,
        due_at = coalesce(due_at, (quarantine ->> 'due_at')::timestamptz),
        admission_queued_at = case when (quarantine -> 'queued')::boolean then now() end
    where id = (
        select id from recibo.calls
        where id = :id::text and exists (select from locked_execution) and quarantine is not null
        for no key update skip locked)
    returning id
), reopened as (
    update recibo.executions set needs_finalization = true
    where id = (select left(id, 28) from released) and ended_at is not null
)
select id from released;
