-- The conversation memory of declared agents.

-- name: insert_memory_entry
-- The lock prevents an entry from surviving the concurrent removal of its conversation.
insert into recibo.memory_entries (conversation_id, agent, call_id, token, turn, acceptance)
select :conversation_id::text, :agent::text, :call_id::text, :token::text, :turn::bytea, :acceptance::text
from recibo.executions where id = left(:call_id::text, 28) for key share
on conflict do nothing;

-- name: list_memory_entries
-- Only turns that settled before `call_id` opened are returned, so every attempt of that call reads the same turns.
select m.turn, v.output as accepted_output
from recibo.memory_entries m
cross join lateral (select receipt, state, settled_at from recibo.calls where id = m.call_id offset 0) c
left join lateral (select output, settled_at from recibo.calls where id = m.acceptance offset 0) v on true
where m.conversation_id = :conversation_id::text and m.agent = :agent::text
    and case when m.acceptance is null then c.settled_at else v.settled_at end
        <= (select opened_at from recibo.calls where id = :call_id::text)
    and c.state = 'completed' and m.token = (
        select a ->> 'token' from json_array_elements(c.receipt -> 'attempts') a
        where a ->> 'outcome' = 'succeeded' order by (a ->> 'ended')::float8 limit 1)
order by m.id desc limit :limit::int;
