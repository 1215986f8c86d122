-- The statements for executions that run in an orchestrator's child process.

-- name: release_crashed_execution
with released_execution as (
    update recibo.executions set owner = null, token = null, runnable = true, events = events + 1,
        takeovers = takeovers + 1
    where id = :id::text and token = :token::text
    returning id, events
)
insert into recibo.events (execution_id, number, type) select id, events, 'execution.taken_over' from released_execution;
