-- The embeddings of the Store's items. These statements don't need pgvector.

-- name: load_items_to_embed
select s.prefix, s.key, s.value::text, s.updated_at,
    (select fields from recibo.item_index_fields where prefix = s.prefix and key = s.key) as fields
from unnest(:prefixes::text[], :keys::text[]) as k(prefix, key),
    lateral (select * from store where prefix = k.prefix and key = k.key offset 0) s;

-- name: save_embeddings
-- An item that was deleted or overwritten since it was loaded is skipped. The lock orders this statement and a
-- concurrent deletion.
insert into recibo.item_embeddings (prefix, key, index_id, position, item_updated_at, embedding, encrypted_embedding)
select e.prefix, e.key, :index_id::text, e.position, e.item_updated_at, e.embedding::real[],
    decode(e.encrypted_embedding, 'base64')
from json_to_recordset(:embeddings::json)
        as e(prefix text, key text, position int, item_updated_at timestamptz, embedding text, encrypted_embedding text),
    lateral (
        select from store where prefix = e.prefix and key = e.key and updated_at = e.item_updated_at
        for key share) s
on conflict (prefix, key, index_id, position) do update
set item_updated_at = excluded.item_updated_at, embedding = excluded.embedding,
    encrypted_embedding = excluded.encrypted_embedding;

-- name: load_encrypted_embeddings
select k.ordinality::int - 1 as item_index, e.encrypted_embedding as embedding
from unnest(:prefixes::text[], :keys::text[], :updated_ats::timestamptz[]) with ordinality as k(prefix, key, updated_at),
    lateral (
        select encrypted_embedding from recibo.item_embeddings
        where prefix = k.prefix and key = k.key and index_id = :index_id::text and item_updated_at = k.updated_at
            and encrypted_embedding is not null offset 0) e;

-- name: delete_plaintext_embeddings
delete from recibo.item_embeddings where embedding is not null;
