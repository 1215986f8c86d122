-- Writes to LangGraph's Store. `store_reader` does the reads.

-- name: write_item
-- The lock on the execution prevents an item from surviving a concurrent erasure.
with execution as (
    select conversation_id, labels from recibo.executions
    where id = :execution_id::text and token = :token::text for key share
), writer as (
    select from execution union all select where :execution_id::text is null
), deleted as (
    delete from store where prefix = :prefix::text and key = :key::text and :value::jsonb is null
        and exists (select from writer)
), upserted as (
    insert into store (prefix, key, value, expires_at, ttl_minutes)
    select :prefix::text, :key::text, :value::jsonb, now() + :ttl_minutes::float8 * interval '1 minute',
        ceil(:ttl_minutes::float8)
    from writer where :value::jsonb is not null
    on conflict (prefix, key) do update
    set value = excluded.value, updated_at = now(), expires_at = excluded.expires_at, ttl_minutes = excluded.ttl_minutes
    returning prefix, key
), inserted_writer as (
    insert into recibo.item_writers (id, prefix, key, conversation_id, labels)
    select encode(sha256(convert_to(jsonb_build_array(prefix, key, conversation_id, labels)::text, 'UTF8')), 'hex'),
        prefix, key, conversation_id, labels
    from upserted, (
        select conversation_id, labels from execution
        union all
        select :writer_prefix::text, :writer_labels::jsonb where :writer_labels::jsonb is not null) w
    on conflict do nothing
), deleted_embeddings as (
    delete from recibo.item_embeddings where prefix = :prefix::text and key = :key::text and exists (select from upserted)
), deleted_fields as (
    delete from recibo.item_index_fields where prefix = :prefix::text and key = :key::text
        and :index_fields::text[] is null and exists (select from upserted)
), upserted_fields as (
    insert into recibo.item_index_fields (prefix, key, fields)
    select prefix, key, :index_fields::text[] from upserted where :index_fields::text[] is not null
    on conflict (prefix, key) do update set fields = excluded.fields
)
select true as is_token_valid from writer;

-- name: delete_expired_items
delete from store where ctid = any(array(
    select ctid from store where expires_at < now() and not recibo.is_item_held(prefix, key)
    limit :limit::int for update skip locked))
returning true as is_deleted;

-- name: erase_items
-- Other items are deleted with their conversations, unless the erasure of those is rejected.
delete from store where ctid = any(array(
    select (select ctid from store where prefix = w.prefix and key = w.key) from recibo.item_writers w
    where w.labels @> :labels::jsonb and starts_with(w.conversation_id, :conversation_prefix::text)
        and not recibo.is_item_held(w.prefix, w.key) and (
        select 1 from recibo.executions where conversation_id = w.conversation_id
            and labels @> :labels::jsonb limit 1) is null));
