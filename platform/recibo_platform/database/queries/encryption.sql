-- The statements of a key rotation.

-- name: list_inline_values
-- Booleans stay inline, because `true` also marks a channel whose blob is a snapshot.
-- Without `offset 0`, each checkpoint would be expanded again for each channel.
select thread_id, checkpoint_ns as namespace, checkpoint_id as id, channel, value,
    checkpoint -> 'channel_versions' ->> channel as version
from (select * from recibo.expanded_checkpoints offset 0) c,
    jsonb_each(checkpoint -> 'channel_values') as inline(channel, value)
where jsonb_typeof(value) in ('string', 'number') and checkpoint -> 'channel_versions' ? channel;

-- name: move_inline_value_to_blob
with inserted as (
    insert into checkpoint_blobs (thread_id, checkpoint_ns, channel, version, type, blob)
    values (:thread_id::text, :namespace::text, :channel::text, :version::text, 'msgpack', :blob::bytea)
    on conflict do nothing
)
update checkpoints c set checkpoint = e.checkpoint #- array['channel_values', :channel::text]
from recibo.expanded_checkpoints e
where c.thread_id = :thread_id::text and c.checkpoint_ns = :namespace::text and c.checkpoint_id = :id::text
    and e.thread_id = :thread_id::text and e.checkpoint_ns = :namespace::text and e.checkpoint_id = :id::text;

-- name: list_running_executions
select id from recibo.executions e
where conversation_id = :conversation_id::text
    and exists (select from recibo.leases where id = e.owner and lease_until > now());
