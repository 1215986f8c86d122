-- Business keys: their owners, the calls that wait for them, and their release after an undo.

-- name: claim_unused_keys
-- The order prevents a deadlock between two ledgers, and gives a key to the first call that requests it.
insert into recibo.business_keys (effect, key, owner_call_id)
select effect, key, call_id
from unnest(:effects::text[], :keys::text[], :call_ids::text[]) with ordinality as r(effect, key, call_id, index)
order by effect, key, index
on conflict do nothing
returning owner_call_id as id;

-- name: lock_business_key
insert into recibo.business_keys as k (effect, key, owner_call_id) values (:effect::text, :key::text, :call_id::text)
on conflict (effect, key) do update set owner_call_id = coalesce(k.owner_call_id, excluded.owner_call_id)
returning owner_call_id, undone, generation;

-- name: get_key_owner
select receipt::text, output, case when requested is not null then input end as edited_input,
    recibo.is_provisional(h, :call_id::text) as is_provisional
from recibo.calls h where id = :owner_call_id::text;

-- name: list_requested_inputs
select id, coalesce(requested, input) as input from recibo.calls where id = any(:ids::text[]);

-- name: list_undoable_key_owners
select c.id from unnest(:execution_ids::text[]) as e(id),
lateral (
    select id, name, undo, state, receipt ->> 'key' as key from recibo.calls
    where id > e.id collate "C" and id < (e.id || '.') collate "C" offset 0) c,
lateral (select owner_call_id, undone from recibo.business_keys where effect = c.name and key = c.key offset 0) k
where k.owner_call_id = c.id and (k.undone or (c.undo and c.state = 'completed'));

-- name: transfer_business_key
update recibo.business_keys set owner_call_id = :call_id::text where effect = :effect::text and key = :key::text;

-- name: release_business_key
update recibo.business_keys set owner_call_id = null, undone = false, generation = generation + 1
where effect = :effect::text and key = :key::text and owner_call_id = :owner_call_id::text and undone
returning generation;

-- name: list_key_waits
select c.id, c.alert as is_marked, w.owner_call_id, array(
    with recursive blocked as (
        select id, parent from recibo.executions where id = left(c.id, 28) and ended_at is null
        union all
        select p.id, p.parent from blocked b,
        lateral (select * from recibo.executions where id = left(b.parent, 28) offset 0) p
        where p.ended_at is null and (select settled_at is null from recibo.calls where id = b.parent))
    select id from blocked) as blocked_executions
from recibo.calls c
left join lateral (
    select k.owner_call_id from recibo.business_keys k join recibo.calls h on h.id = k.owner_call_id
    where k.effect = c.name and k.key = c.receipt ->> 'key' and c.receipt ->> 'shares' is null and c.due_at is null
        and recibo.is_provisional(h, c.id) offset 0) w on true
where c.wait_reason = 'key' and c.quarantine is null and (c.alert or w.owner_call_id is not null);
