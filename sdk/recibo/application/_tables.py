"""The tables that Recibo uses in an application's database."""

# This is one statement with no parameter marker, so that every driver and migration tool can execute it.
APPLICATION_TABLES_SQL = """\
do $$ begin
    create table if not exists recibo_outbox (
        id bigint generated always as identity primary key,
        tenant text,
        flow text,
        start_key text,
        execution_id text,
        conversation_id text,
        signal text,
        signal_key text,
        body text,
        traceparent text,
        state text not null default 'pending' check (state in ('pending', 'delivered', 'rejected')),
        error text,
        failure_count integer not null default 0,
        created_at timestamptz not null default clock_timestamp(),
        due_at timestamptz not null default clock_timestamp(),
        -- Pending rows with one value are delivered in the order of their ids.
        ordering_key bigint generated always as (hashtextextended(coalesce(tenant, '') || case
            when state <> 'pending' then null
            when signal is not null then ' signal ' || coalesce(flow || ' ' || start_key, execution_id, '')
            when conversation_id is not null then ' conversation ' || conversation_id
            else ' start ' || coalesce(flow || ' ' || start_key, '') end, 0)) stored
    );
    create index if not exists recibo_outbox_due on recibo_outbox (state, due_at);
    create index if not exists recibo_outbox_order on recibo_outbox (ordering_key, id) where ordering_key is not null;
    create index if not exists recibo_outbox_starts on recibo_outbox (start_key) where signal is null;

    create table if not exists recibo_effects (
        idempotency_key text primary key,
        effect text not null,
        output text,
        fenced_attempts jsonb not null default '{}',
        updated_at timestamptz not null default clock_timestamp(),
        -- While a handler runs, this refers to no row, so PostgreSQL rejects a commit that the handler makes itself.
        commit_guard text constraint recibo_handler_must_not_commit references recibo_effects
            deferrable initially deferred
    );
    create index if not exists recibo_effects_guard on recibo_effects (commit_guard) where commit_guard is not null;
end $$"""
"""Creates the tables `recibo_outbox` and `recibo_effects`, unless they exist."""
