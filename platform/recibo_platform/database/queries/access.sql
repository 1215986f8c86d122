-- Access checks for a restricted scope.

-- name: get_execution_ownership
select tenant, flow, ancestor_flows, requested_by, requested_via from recibo.executions where id = :id::text;

-- name: get_conversation_access
-- A grant for a specialist's single calls gives no access to the state of a flow in the same conversation.
-- A thread with no run reserves its conversation for its creator.
select not exists (select from recibo.executions where conversation_id = :conversation_id::text) and not exists (
    select from recibo.threads where conversation_id = :conversation_id::text
        and not :scope::jsonb -> 'flows' ? '*' and created_by is distinct from :scope::jsonb ->> 'requester'
    ) as is_new, exists (
    select from recibo.executions
    where conversation_id = :conversation_id::text
        and recibo.is_in_scope(:scope::jsonb, tenant, flow, ancestor_flows, requested_by, requested_via)
        and (turn is not null or :scope::jsonb -> 'requester_flows' ? '*' and :scope::jsonb ->> 'requester' in (requested_by, requested_via)
            or not exists (select from recibo.executions where conversation_id = :conversation_id::text and turn >= 0))
    ) as is_included;

-- name: get_stored_identity_claim
select claim from recibo.identity_claim where id = 1;
