-- One row for each run of a flow. Every writer locks it before it changes the execution's calls or events.
create table recibo.executions (
    id text collate "C" primary key,
    conversation_id text collate "C" not null,
    turn integer,                               -- its place in the conversation; null for a call with no graph
    flow text collate "C" not null,
    status text not null,                       -- queued, running, completed, failed, cancelled
    runnable boolean not null,                  -- an orchestrator should take it
    owner text collate "C",                     -- the orchestrator that has it in memory
    token text,                                 -- fences that orchestrator's commits
    fingerprint text collate "C" not null default '',  -- of the graph that it started on
    heads json not null default '{}',           -- namespace -> checkpoint to resume from
    wake bigint not null default 0,             -- the position of its latest result
    traced bigint not null default 0,           -- results up to here have had their spans exported
    events integer not null default 1,          -- the number of its latest event
    takeovers integer not null default 0,       -- since it last made progress
    followed boolean not null default false,    -- another execution waits behind it
    loose_ends boolean not null default false,  -- it has ended, and left open calls or a successor
    streamed boolean not null default false,    -- its orchestrator publishes tokens and updates
    priority smallint not null default 0,
    share text collate "C",                     -- its value of the fairness label; null with no such label set
    rank bigint not null default 0,             -- its place among those of its priority that wait to start
    start_at timestamptz,
    deadline timestamptz,
    due_at timestamptz,                         -- when the ledger starts or cancels it
    parent text collate "C",                    -- the call that started it
    root text collate "C",                      -- the execution whose budget it spends, if not its own
    depth smallint not null default 0,
    orphaned boolean not null default false,    -- its parent has ended for good
    undoes boolean not null default false,      -- one of its effects has an undo
    undoing text,                               -- the latest undo that was opened
    forked_from text,
    origin text collate "C",                    -- the first of the executions and forks that share their effects
    inherited text[],                           -- the calls of those that it must not repeat
    superseded boolean not null default false,  -- a later fork answers for their effects
    attention json,
    restores float8[],                          -- when it came back unfinished from a backup, the latest last
    released text[],                            -- recorded effects that an operator told the guard to overlook
    output bytea,
    error json,
    labels jsonb not null,
    requested_by text not null,
    request_key text collate "C",               -- digest of caller, flow and Idempotency-Key
    request_digest text,
    traceparent text not null,
    tracestate text,
    created_at timestamptz not null default now(),
    ended_at timestamptz
) with (fillfactor = 70, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
create unique index executions_turn on recibo.executions (conversation_id, turn);
create unique index executions_request on recibo.executions (request_key) where request_key is not null;
create index executions_runnable on recibo.executions (flow, fingerprint, priority desc, rank, id) where runnable;
create index executions_share on recibo.executions (share, flow, priority, rank)
    where runnable and fingerprint = '' and share is not null;
create index executions_due on recibo.executions (due_at) where due_at is not null and ended_at is null;
create index executions_parent on recibo.executions (parent) where parent is not null;
create index executions_origin on recibo.executions (origin) where origin is not null;
-- For lists alone. On the bare column, the planner would also walk it to find runnable executions.
create index executions_flow on recibo.executions ((flow || ''), id);
-- Likewise: between which ids a version's completed executions lie.
create index executions_version on recibo.executions (fingerprint, id) where status || '' = 'completed';
create index executions_owned on recibo.executions (owner) where owner is not null;
create index executions_loose on recibo.executions (id) where loose_ends;
create index executions_unfinished on recibo.executions (status, id) where status <> 'completed';

-- Apart from the execution, whose row is rewritten many times.
create table recibo.inputs (
    execution_id text collate "C" primary key,
    input bytea not null,
    context bytea                               -- recibo_contracts.wire.Vouched
);

-- Finds executions by a label, newest first.
create table recibo.labels (
    label text collate "C" not null,            -- the name, a line feed, and the value
    execution_id text collate "C" not null,
    primary key (label, execution_id)
);

create sequence recibo.positions;

-- The ledger. An id starts with its execution's id, so the primary key also finds an execution's calls.
-- Rows with `queued_at` are the outbox.
create table recibo.calls (
    id text collate "C" primary key,
    number integer not null,                    -- of the event that opened it
    name text collate "C" not null,
    step text,                                  -- the root checkpoint under which it was made
    task text,                                  -- the path of the graph task that made it
    done boolean not null default false,        -- that task has finished, so it won't be asked for again
    version integer not null default 0,
    receipt json not null,                      -- recibo_contracts.receipts.Receipt; the next four are for queries
    state text not null,
    hold text,
    worker text collate "C",
    alert boolean not null default false,
    due_at timestamptz,
    queued_at timestamptz,
    lined_at timestamptz,                       -- set while it waits in line for a place in its queue
    priority smallint not null default 0,       -- these three order the line
    share text collate "C",
    rank bigint,
    undo boolean not null default false,        -- it has an undo, which hasn't been opened
    position bigint,                            -- the order in which results were recorded
    opened_at timestamptz not null default now(),
    settled_at timestamptz,
    input bytea not null,
    requested bytea,                            -- the input before an approver edited it
    output bytea,
    packed bytea                                -- a recorded value, in the checkpoints' format
) with (
    fillfactor = 80, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000,
    toast_tuple_target = 8160);                 -- or a kilobyte in and out would be compressed and moved at each save
-- Uncompressed, a slice of a large input costs only its own size.
alter table recibo.calls alter column input set storage external;
create index calls_due on recibo.calls (due_at) where due_at is not null;
create index calls_queued on recibo.calls (name, queued_at) where queued_at is not null;
create index calls_line on recibo.calls (name, priority desc, rank, id) where lined_at is not null;
create index calls_unranked on recibo.calls (name) where lined_at is not null and rank is null;
create index calls_share on recibo.calls (share, name, priority, rank) where lined_at is not null and share is not null;
create index calls_undo on recibo.calls (left(id, 28), position) where undo;
create index calls_running on recibo.calls (name) where worker is not null;
create index calls_results on recibo.calls (left(id, 28), position) where position is not null;
create index calls_held on recibo.calls (hold, id) where hold is not null;
create index calls_troubled on recibo.calls (id) where state = 'in_doubt' or alert;

create table recibo.events (
    execution_id text collate "C" not null,
    number integer not null,
    at timestamptz not null default now(),
    type text not null,
    call_id text,
    detail json,
    primary key (execution_id, number)
);

-- What ledgers have admitted to each capability's queue. Of two that admit at once, one finds the version moved.
create table recibo.throttles (
    name text collate "C" primary key,
    version bigint not null default 0,
    tokens float8 not null default 1,
    at timestamptz not null default now()
) with (fillfactor = 20);

create table recibo.breakers (
    name text collate "C" primary key,
    failures integer not null,                  -- attempts in a row
    failed_at timestamptz not null
) with (fillfactor = 20);

create table recibo.sinks (
    name text collate "C" primary key,
    types text[] not null,
    seen_at timestamptz not null default now()  -- when a service last had it in its workspace
);

-- The outbox of events. An execution's go to a sink one at a time, in order.
create table recibo.deliveries (
    sink text collate "C" not null,
    execution_id text collate "C" not null,
    number integer not null,
    due_at timestamptz not null default now(),
    failures integer not null default 0,
    error text,
    primary key (execution_id, sink, number)
);
create index deliveries_due on recibo.deliveries (sink, due_at);

-- Many statements write events, and none may leave one out of the outbox.
create function recibo.deliver() returns trigger language plpgsql as $$ begin
    insert into recibo.deliveries (sink, execution_id, number)
    select s.name, n.execution_id, n.number
    from recibo.sinks s join noted n on n.type = any(s.types) or '*' = any(s.types);
    return null;
end $$;
create trigger deliver after insert on recibo.events referencing new table as noted
for each statement execute function recibo.deliver();

create table recibo.schedules (
    name text collate "C" primary key,
    schedule json not null,                     -- recibo_contracts.workspace.Schedule
    paused boolean not null default false,
    next_at timestamptz,
    last_execution text collate "C"
);

-- A key is free when its holder has failed or was cancelled. One whose holder is no longer stored was applied.
create table recibo.business_keys (
    effect text collate "C" not null,
    key text collate "C" not null,              -- a digest
    holder text collate "C" not null,
    undone boolean not null default false,
    primary key (effect, key)
);

-- Whether an applied effect may yet be undone under a call of another execution, which then must not rely on it.
create function recibo.is_provisional(holder recibo.calls, sharer text) returns boolean language sql stable as $$
select holder.undo and holder.state = 'completed' and exists (
    select from recibo.executions h, recibo.executions s
    where h.id = left(holder.id, 28) and s.id = left(sharer, 28) collate "C" and h.status <> 'completed'
        and coalesce(h.root, h.id) <> coalesce(s.root, s.id))
$$;

-- The Idempotency-Keys, as digests, of executions that were erased.
create table recibo.erased_requests (request_key text collate "C" primary key);

create table recibo.signals (
    id bigint generated always as identity,
    execution_id text collate "C" not null,
    name text not null,
    request_key text,
    payload bytea not null,
    taken_by text,
    primary key (execution_id, name, id)
);
create unique index signals_request on recibo.signals (execution_id, name, request_key);

-- Large outputs, on their way in.
create table recibo.chunks (
    call_id text collate "C" not null,
    token text not null,
    start integer not null,
    data bytea not null,
    at timestamptz not null default now(),
    primary key (call_id, token, start)
);

-- Each request to a model: its provenance, and its answer for a retry after a crash.
create table recibo.model_requests (
    call_id text collate "C" not null,
    id text collate "C" not null,               -- rises with time
    attempt text not null,
    digest text not null,                       -- of the request
    record json not null,                       -- recibo_contracts.http.ModelRequestRecord
    response bytea,
    replayed_by text,                           -- the latest attempt that was given this answer
    open_until timestamptz,                     -- set while it is under way
    heard_at timestamptz not null default now(), -- its gateway renews this meanwhile
    held_tokens bigint not null default 0,      -- its reservation, which `spending` includes
    held_usd numeric not null default 0,
    payer text collate "C",                     -- the execution whose budget holds that
    primary key (call_id, id)
);
create index model_requests_open on recibo.model_requests (payer) where open_until is not null and payer is not null;

-- Declared agents' turns. One counts once the attempt that saved it has completed its call.
create table recibo.memories (
    conversation_id text collate "C" not null,
    agent text collate "C" not null,
    id bigint generated always as identity,
    call_id text collate "C" not null,
    token text not null,
    turn bytea not null,                        -- recibo_contracts.wire.Remembered
    acceptance text collate "C",                -- of a judged call: the record that will have its answer
    primary key (conversation_id, agent, id),
    unique (call_id, token)
);

-- What an execution with a budget, and its children, have used or reserved.
create table recibo.spending (
    execution_id text collate "C" primary key,
    tokens bigint not null,
    usd numeric not null
) with (fillfactor = 70);

-- Orchestrators and workers. What a process holds stays its own for as long as it renews this one lease.
create table recibo.members (
    id text collate "C" primary key,
    serves text[] not null,                     -- one capability, or fingerprints, with '+' for taking new executions
    lease_until timestamptz not null
) with (fillfactor = 50);

create table recibo.schemas (
    digest text collate "C" primary key,
    schema text not null
);

-- What orchestrators and workers last said of themselves. The API imports no user code, so it reads these.
create table recibo.graphs (
    fingerprint text collate "C" primary key,
    flow text collate "C" not null,
    version text not null,
    outline json not null,                      -- recibo_contracts.outlines.Outline
    drawing json,                               -- recibo_contracts.overviews.Drawing
    input_schema text not null,
    vetted boolean not null,                    -- its input has validators that only an orchestrator can run
    first_seen timestamptz not null default now(),
    current_at timestamptz                      -- when an orchestrator last started with it as the present version
);

-- Of each flow, the newest graph that a live orchestrator offers to new executions.
create view recibo.offered as
select distinct on (flow) fingerprint from recibo.graphs
where fingerprint = any(array(
    select substr(served, 2) from (select distinct serves from recibo.members where lease_until > now()) m, unnest(serves) served
    where served ^@ '+'))
order by flow, first_seen desc;

-- The graph that each flow's new executions get: the one on offer, or else the last that was.
create view recibo.flows as
select distinct on (flow) flow as name, fingerprint, version, outline, input_schema, vetted
from recibo.graphs where current_at is not null
order by flow, fingerprint in (select fingerprint from recibo.offered) desc, current_at desc;

create table recibo.capabilities (
    name text collate "C" primary key,
    terms json not null,
    input_schema text not null,
    output_schema text not null
);

-- How capabilities have fared. recibo_ledger.history names the measures.
create table recibo.history (
    name text collate "C" not null,
    minute timestamptz not null,
    measure text collate "C" not null,
    value float8 not null,
    primary key (name, minute, measure)
) with (fillfactor = 70);

-- The ids of the keys that stored values may be encrypted with.
create table recibo.encryption_keys (id text primary key);

-- One row, from which restore.sql tells that this database is a copy.
create table recibo.lineage (
    id integer primary key default 1,           -- sessions plan with sequential scans off
    relation oid,
    timeline text,
    written_by text,
    restored_at float8
);
insert into recibo.lineage default values;

-- Empty from when a dump is loaded under open connections until that is noticed. No work goes on meanwhile.
create view recibo.intact as
select written_by from recibo.lineage where id = 1 and relation = tableoid and written_by = xmin::text;

create table recibo.set_aside (
    id bigint generated always as identity primary key,
    at timestamptz not null default now(),
    subject text not null,
    reason text not null,
    sample text not null
);

-- LangGraph's own tables, as its ten migrations leave them, less three indexes that repeat the primary keys.
-- They go where the stock saver would put them: for a role named `recibo`, our schema has just jumped the queue.
select set_config('search_path', quote_ident(coalesce((array_remove(current_schemas(false), 'recibo'))[1], 'recibo')), true);
create table if not exists checkpoint_migrations (v integer primary key);
insert into checkpoint_migrations select generate_series(0, 9) on conflict do nothing;

create table if not exists checkpoints (
    thread_id text collate "C" not null,
    checkpoint_ns text collate "C" not null default '',
    checkpoint_id text collate "C" not null,
    parent_checkpoint_id text collate "C",
    type text,
    checkpoint jsonb not null,
    metadata jsonb not null default '{}',
    primary key (thread_id, checkpoint_ns, checkpoint_id)
);

create table if not exists checkpoint_blobs (
    thread_id text collate "C" not null,
    checkpoint_ns text collate "C" not null default '',
    channel text collate "C" not null,
    version text collate "C" not null,
    type text not null,
    blob bytea,
    primary key (thread_id, checkpoint_ns, channel, version)
);

create table if not exists checkpoint_writes (
    thread_id text collate "C" not null,
    checkpoint_ns text collate "C" not null default '',
    checkpoint_id text collate "C" not null,
    task_id text collate "C" not null,
    idx integer not null,
    channel text not null,
    type text,
    blob bytea not null,
    task_path text not null default '',
    primary key (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
);

-- LangGraph's Store, as its four migrations leave it.
create table if not exists store_migrations (v integer primary key);
insert into store_migrations select generate_series(0, 3) on conflict do nothing;

create table if not exists store (
    prefix text not null,
    key text not null,
    value jsonb not null,
    created_at timestamptz default current_timestamp,
    updated_at timestamptz default current_timestamp,
    expires_at timestamptz,
    ttl_minutes integer,
    primary key (prefix, key)
);
create index if not exists store_prefix_idx on store (prefix text_pattern_ops);
create index if not exists idx_store_expires_at on store (expires_at) where expires_at is not null;

-- Who wrote each of its items, so that erasure finds them even after retention has removed the executions.
create table recibo.item_writers (
    id text collate "C" primary key,            -- a digest of the rest
    prefix text not null,
    key text not null,
    conversation_id text collate "C" not null,
    labels jsonb not null,
    foreign key (prefix, key) references store on delete cascade
);
create index item_writers_item on recibo.item_writers (prefix, key);
create index item_writers_conversation on recibo.item_writers (conversation_id);
create index item_writers_labels on recibo.item_writers using gin (labels jsonb_path_ops);

-- PostgreSQL's own compression would be most of what a large payload costs.
do $$ begin
    alter table recibo.inputs alter column input set compression lz4;
    alter table recibo.executions alter column output set compression lz4;
    alter table recibo.calls alter column output set compression lz4, alter column packed set compression lz4;
    alter table recibo.calls alter column requested set compression lz4;
    alter table recibo.signals alter column payload set compression lz4;
    alter table recibo.memories alter column turn set compression lz4;
    alter table recibo.chunks alter column data set compression lz4;
    alter table recibo.model_requests alter column response set compression lz4;
    alter table checkpoint_blobs alter column blob set compression lz4;
    alter table checkpoint_writes alter column blob set compression lz4;
exception when feature_not_supported or insufficient_privilege then null;
end $$;
