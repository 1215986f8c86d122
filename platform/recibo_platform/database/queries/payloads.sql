-- Payloads that are stored as blocks. The statements that write a reference also insert its blocks.

-- name: list_payload_blocks
select r.ordinal - 1 as reference_index, b.start, uuid_send(b.digest) as digest, b.leaf
from unnest(:hex_references::text[]) with ordinality as r(reference, ordinal),
    recibo.list_payload_blocks(decode(r.reference, 'hex')) b
order by r.ordinal, b.start;

-- name: list_stored_digests
select replace(digest::text, '-', '') as hex_digest from recibo.payload_blocks
where scope = :hex_scope::text::uuid and digest = any(:hex_digests::text[]::uuid[]);
