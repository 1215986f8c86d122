-- Format 2.

-- A format 1 service drops the new fields of each receipt that it saves, and its API applies no access scope. The
-- statements below also lock `executions` until the labels of all executions are inserted.
do $$ begin
    if exists (select from recibo.members where lease_until > now()) then
        raise exception 'Recibo 0.1.0 is running, and cannot share the database with this release. '
            'Stop all of its services and workers, wait for RECIBO_LEASE (5 s by default), and try again.';
    end if;
end $$;

-- PostgreSQL stores JSON that has a NUL or an unpaired surrogate, but fails each statement that reads a field of it.
-- The cast raises that error when such a receipt is written. The update scans the table, so the check need not.
update recibo.calls
set receipt = regexp_replace(receipt::text, '(?<!\\)((?:\\\\)*)\\u0000', '\1\\\\x00', 'g')::json
where strpos(receipt::text, '\u0000') > 0;
alter table recibo.calls add constraint receipt_is_readable
    check (strpos(receipt::text, '\u') = 0 or receipt::jsonb is not null) not valid;

-- A released business key has no owner. Each release increments `generation`, which is part of the idempotency key.
alter table recibo.business_keys alter column holder drop not null, add column generation integer not null default 0;

-- Null for a signal of format 1, whose numbers were rounded and whose unknown fields are dropped.
alter table recibo.signals add column format smallint;

-- The workspaces that ledgers have run. One of them defines the schedules and the sinks' event types.
create table recibo.releases (
    digest text collate "C" primary key,        -- of the workspace
    first_seen timestamptz not null default now(),
    live_since timestamptz not null default now(),  -- the start of its current run of unbroken leases
    lease_until timestamptz not null,
    active boolean not null default false
);

alter table recibo.schedules
    add column removed_at timestamptz,          -- the active release doesn't declare it
    add column skipped_count bigint not null default 0,
    add column last_skipped_at timestamptz;

-- Who forked the execution, or one of its ancestors, with repeat_effects. They count as requesters in approvals.
alter table recibo.executions add column repeated_by text[];

-- The integration that started the execution on behalf of `requested_by`. Children and forks inherit both.
alter table recibo.executions add column requested_via text;
-- A label with an empty name holds the requester and the flow, for a requester's lists. It is written once. An index
-- on `executions` would get an entry at most updates of an execution.
insert into recibo.labels (label, execution_id) select E'\n' || requested_by || E'\n' || flow, id from recibo.executions;

-- 'running' from the end of an applied effect's execution until its undo has settled, then 'done'. Null if none is due.
create function recibo.get_undo_state(applied recibo.calls) returns text language sql stable as $$
select case when applied.undo or exists (
    select from recibo.calls u
    where u.id = e.undoing collate "C" and u.receipt ->> 'undoes' = applied.id and (u.settled_at is null or u.alert))
    then 'running' else 'done' end
from recibo.executions e
where e.id = left(applied.id, 28) and e.status in ('failed', 'cancelled') and applied.state = 'completed'
    and applied.receipt ->> 'undo' is not null and applied.receipt ->> 'shares' is null
$$;

-- Whether the call `reusing_call_id` must wait to learn if the result of `reused` is final.
create function recibo.must_wait_for(reused recibo.calls, reusing_call_id text) returns boolean language sql stable as $$
select reused.settled_at is null or recibo.is_provisional(reused, reusing_call_id)
    or recibo.get_undo_state(reused) is not distinct from 'running'
$$;

-- Standard names. Views, indexes and constraints follow a rename. No function body refers to a renamed object.
alter table recibo.members rename to leases;
alter index recibo.members_pkey rename to leases_pkey;

alter table recibo.lineage rename to incarnation;
alter index recibo.lineage_pkey rename to incarnation_pkey;
alter view recibo.intact rename to current_incarnation;

-- Each start of the server has its own row, so new marks can't conceal that a restored copy lacks an earlier one.
create table recibo.high_water_marks (server_started_at float8 primary key, written_at float8 not null);

-- The time of the first migration identifies a database and all of its copies.
create view recibo.current_server as
select (date_part('epoch', at) * 1000000)::bigint::text as database_id,
    date_part('epoch', pg_postmaster_start_time()) as started_at
from recibo.migrations where version = 1;

-- A restore of the data files looks like a restart, so the view is also empty from each start of the server until a
-- service has compared the high-water marks. The column is null until the first comparison.
alter table recibo.incarnation add column verified_server_started_at float8;
create or replace view recibo.current_incarnation as
select written_by from recibo.incarnation
where id = 1 and relation = tableoid and written_by = xmin::text
    and (verified_server_started_at = date_part('epoch', pg_postmaster_start_time())) is not false;

-- Returns null if the server rejects the WAL functions, as Aurora does by default.
create function recibo.get_wal_timeline() returns text language plpgsql as $$
begin
    return left(pg_walfile_name(pg_current_wal_lsn()), 8);
exception when others then
    return null;
end $$;

alter table recibo.set_aside rename to dead_letters;
alter index recibo.set_aside_pkey rename to dead_letters_pkey;
alter sequence recibo.set_aside_id_seq rename to dead_letters_id_seq;

alter table recibo.memories rename to memory_entries;
alter index recibo.memories_pkey rename to memory_entries_pkey;
alter index recibo.memories_call_id_token_key rename to memory_entries_call_id_token_key;
alter sequence recibo.memories_id_seq rename to memory_entries_id_seq;

alter table recibo.executions rename column wake to last_result_position;
alter table recibo.executions rename column loose_ends to needs_finalization;
alter table recibo.executions rename column share to fairness_key;
alter index recibo.executions_loose rename to executions_needs_finalization;
alter index recibo.executions_share rename to executions_fairness_key;

alter table recibo.calls rename column hold to wait_reason;
alter table recibo.calls rename column lined_at to admission_queued_at;
alter table recibo.calls rename column share to fairness_key;
alter table recibo.calls rename column packed to serialized_value;
alter index recibo.calls_line rename to calls_admission_queue;
alter index recibo.calls_share rename to calls_fairness_key;
alter index recibo.calls_held rename to calls_wait_reason;
alter index recibo.calls_troubled rename to calls_needs_attention;

alter table recibo.business_keys rename column holder to owner_call_id;

alter table recibo.model_requests rename column heard_at to last_heartbeat_at;
alter table recibo.model_requests rename column held_tokens to reserved_tokens;
alter table recibo.model_requests rename column held_usd to reserved_usd;

-- `match_keys` are digests of a specialist's request without its volatile text. A pinned response preceded a nested call.
alter table recibo.model_requests add column match_keys text[], add column is_pinned boolean not null default false,
    add column is_delivered boolean not null default true;

-- What a later model request needs from this response: recibo_gateway.continuation_store.Continuation.
alter table recibo.model_requests add column continuation bytea;
create table recibo.continuation_keys (
    call_id text collate "C" not null,
    request_id text collate "C" not null,
    key text collate "C" not null,              -- a digest of the conversation, the caller and an id in the response
    primary key (call_id, request_id, key),
    foreign key (call_id, request_id) references recibo.model_requests on delete cascade
);
create index continuation_keys_lookup on recibo.continuation_keys (key, request_id);

alter table recibo.graphs rename column outline to signature;
alter table recibo.graphs rename column drawing to topology;
alter table recibo.graphs rename column vetted to has_custom_validators;
alter view recibo.flows rename column outline to signature;
alter view recibo.flows rename column vetted to has_custom_validators;

alter table recibo.capabilities rename column terms to worker_policy;

-- Until `start_until`, the API may insert executions that this orchestrator owns, with the fencing token `start_token`.
alter table recibo.leases add column start_token text, add column start_until timestamptz;

-- A worker's health, from its heartbeat.
alter table recibo.leases
    add column overdue_count int not null default 0,  -- handlers that still run after their attempts have timed out
    add column is_stalled boolean not null default false;

-- Set, together with `alert`, while the receipt can't be parsed. It has the cause, and the columns that a release restores.
alter table recibo.calls add column quarantine jsonb;

-- A worker's heartbeat finds its direct attempts through this index.
drop index recibo.calls_running;
create index calls_running on recibo.calls (name, worker) where worker is not null;

-- Most updates of a call change an indexed column, and can't be heap-only. Space that a
-- page reserved for them stayed empty, whereas inserts reuse the space of pruned row versions.
alter table recibo.calls reset (fillfactor);
-- PostgreSQL prunes a page only when less than its reserve, or a tenth, is free. With a larger reserve, an insert can
-- leave a page that is not pruned yet, and that then keeps ten dead row versions for two rows until the next vacuum.
alter table recibo.executions set (fillfactor = 95);

-- `not valid` checks every later write, and avoids a scan of the existing rows while the tables are locked.
alter table recibo.executions add constraint executions_status_check
    check (status in ('queued', 'running', 'completed', 'failed', 'cancelled')) not valid;
alter table recibo.calls
    add constraint calls_state_check
        check (state in ('pending', 'running', 'in_doubt', 'completed', 'failed', 'cancelled')) not valid,
    add constraint calls_wait_reason_check
        check (wait_reason in ('key', 'approval', 'answer', 'signal', 'child', 'nested')) not valid;

-- The blocks of large payloads, stored once for each conversation. A payload's column then contains a reference, whose
-- format recibo_platform.payloads.references describes. The payloads of format 1 stay in their columns.
create table recibo.payload_blocks (
    scope uuid not null,                        -- recibo.compute_payload_scope of the conversation's id
    digest uuid not null,
    data bytea not null,
    primary key (scope, digest)
);
do $$ begin
    alter table recibo.payload_blocks alter column data set compression lz4;
exception when feature_not_supported then null;
end $$;

create function recibo.compute_payload_scope(conversation_id text) returns uuid language sql stable as $$
select encode(substring(sha256(convert_to(conversation_id, 'UTF8')) for 16), 'hex')::uuid
$$;

-- Inserts the blocks of the rows that the calling statement wrote, and returns true. That statement calls it in the
-- condition of its result, because an `insert` in a CTE would cost CPU time even in a batch with no block.
create function recibo.insert_payload_blocks(blocks text, payloads bytea, written_ids text[]) returns boolean
language plpgsql as $$ begin
    insert into recibo.payload_blocks (scope, digest, data)
    select r.scope, r.digest, substring(payloads from r.start for r.size)
    from json_to_recordset(blocks::json) as r(owner text, scope uuid, digest uuid, start int, size int)
    where r.owner in (select unnest(written_ids))
    order by r.scope, r.digest  -- Concurrent writers wait for each other's keys in the same order.
    on conflict do nothing;
    return true;
end $$;

-- False if the 37-byte header is truncated, so that reading its fields can't fail a statement that reads many rows.
create function recibo.is_payload_reference(value bytea) returns boolean language sql immutable as $$
select substring(value for 5) = '\xc100000000'::bytea and octet_length(value) >= 37
$$;

-- The big-endian integer at the zero-based `byte_offset`.
create function recibo.get_int32(value bytea, byte_offset int) returns int language sql immutable as $$
select (get_byte(value, byte_offset) << 24) | (get_byte(value, byte_offset + 1) << 16)
    | (get_byte(value, byte_offset + 2) << 8) | get_byte(value, byte_offset + 3)
$$;

-- The size of a referenced payload, or else of `value` itself.
create function recibo.get_payload_size(value bytea) returns int language sql immutable as $$
select case when recibo.is_payload_reference(value) then recibo.get_int32(value, 25) else octet_length(value) end
$$;

-- A reference to at most `size` bytes of the payload, from the zero-based `start`.
create function recibo.slice_payload_reference(reference bytea, start int, size int) returns bytea
language sql immutable as $$
select overlay(reference placing int4send(least(start, recibo.get_int32(reference, 25)))
    || int4send(least(start + size, recibo.get_int32(reference, 25))) from 22)
$$;

-- `value` for a row that is copied to another conversation, together with its blocks.
create function recibo.set_payload_scope(value bytea, conversation_id text) returns bytea language sql stable as $$
select case when recibo.is_payload_reference(value)
    then overlay(value placing uuid_send(recibo.compute_payload_scope(conversation_id)) from 6) else value end
$$;

-- The blocks that a reference lists, with their offsets from the first one. Any other value has none.
create function recibo.list_payload_entries(value bytea)
returns table (digest uuid, start bigint, size int, total_size bigint)
language sql immutable as $$
select encode(substring(value from entry_offset + 1 for 16), 'hex')::uuid,
    sum(entry_size) over (order by entry_offset) - entry_size, entry_size,
    sum(entry_size) over (order by entry_offset rows between unbounded preceding and unbounded following)
from generate_series(37, case when recibo.is_payload_reference(value)
        then least(37 + 20::bigint * greatest(recibo.get_int32(value, 33), 0), octet_length(value))::int - 20 end, 20)
        as entry_offset,
    lateral (select recibo.get_int32(value, entry_offset + 16) as entry_size) sized
$$;

-- The blocks in the range of a reference, with their offsets in the payload. `leaf` is null for an inner block.
-- The settings are those of the services' sessions, which SQL clients and sessions behind a pooler lack.
create function recibo.list_payload_blocks(reference bytea) returns table (start bigint, digest uuid, leaf bytea)
language plpgsql stable rows 10
set jit = off set enable_seqscan = off set enable_bitmapscan = off set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_column
begin
if not recibo.is_payload_reference(reference) then
    return;
end if;
return query
with recursive root as materialized (
    select encode(substring(reference from 6 for 16), 'hex')::uuid as scope,
        recibo.get_int32(reference, 21) as range_start, recibo.get_int32(reference, 25) as range_end
), tree as (
    select recibo.get_int32(reference, 29)::bigint as start, null::int as size, null::uuid as digest, reference as data
    union all
    select t.start + e.start, e.size, e.digest, b.data
    from root r, (select * from tree where recibo.is_payload_reference(data) offset 0) t,
    lateral (
        select * from recibo.list_payload_entries(t.data) e
        where t.start + e.start < r.range_end and t.start + e.start + e.size > r.range_start
            -- An inner block with a corrupt size would give wrong offsets, so its children count as missing.
            and (t.size is null or t.size = e.total_size)
        offset 0) e,
    lateral (select data from recibo.payload_blocks where scope = r.scope and digest = e.digest offset 0) b
)
select start, digest, case when not recibo.is_payload_reference(data) then data end from tree where digest is not null;
end $$;

-- The content of an unencrypted leaf, with the phrases of recibo_platform.payloads.message_dictionary expanded.
-- It skips the prefix and the checksum, which are five bytes, and does not verify the checksum.
create function recibo.expand_leaf(leaf bytea) returns bytea language plpgsql immutable strict as $$
declare
    phrases constant bytea[] := array[
        '\275langchain_core.messages.human\254HumanMessage\206\247content',
        '\272langchain_core.messages.ai\251AIMessage\211\247content',
        '\274langchain_core.messages.tool\253ToolMessage\211\247content',
        '\261additional_kwargs\200\261response_metadata\200\244type',
        '\244name\300\242id',
        '\252tool_calls\220',
        '\262invalid_tool_calls\220\256usage_metadata',
        '\250artifact\300\246status\247success',
        '\263model_validate_json',
        '","additional_kwargs":{},"response_metadata":{},"type":"',
        '","name":null,"id":"',
        '","tool_calls":[',
        '],"invalid_tool_calls":[],"usage_metadata":',
        '","artifact":null,"status":"success"',
        '},{"content":"']::bytea[];
    content bytea := substring(leaf from 6);
    escape_position int;
begin
    while substring(leaf for 1) = '\x01'::bytea loop
        escape_position := position('\xc1'::bytea in content);
        exit when escape_position = 0;
        content := overlay(content placing phrases[get_byte(content, escape_position) + 1] from escape_position for 2);
        exit when content is null;
    end loop;
    return content;
end $$;

-- The payload of a column, for SQL clients. An encrypted value is returned unchanged.
create function recibo.read_payload(value bytea) returns bytea language plpgsql stable strict as $$
declare
    literal bytea;
    head_size int;
    payload bytea;
begin
    if substring(value for 5) <> '\xc100000000'::bytea then
        return value;
    end if;
    if recibo.is_payload_reference(value) then
        literal := substring(value from 38 + 20 * recibo.get_int32(value, 33));
    end if;
    if coalesce(octet_length(literal), 0) < 5 then
        raise data_corrupted using message = format('A payload reference of %s bytes is truncated.', octet_length(value));
    end if;
    if get_byte(literal, 0) > 1 then
        return value;
    end if;
    head_size := recibo.get_int32(value, 29);
    literal := recibo.expand_leaf(literal);
    select substring(literal for head_size) || string_agg(recibo.expand_leaf(leaf), '' order by start)
        || substring(literal from head_size + 1)
    into payload from recibo.list_payload_blocks(value);
    if octet_length(payload) is distinct from recibo.get_payload_size(value) then
        raise data_corrupted using message = format(
            'A payload in the scope %s of recibo.payload_blocks has missing or encrypted blocks: '
            '%s bytes were found, but %s were expected.',
            encode(substring(value from 6 for 16), 'hex'), coalesce(octet_length(payload), 0), recibo.get_payload_size(value));
    end if;
    return payload;
end $$;

-- Dictionary compression, for text that is too short for TOAST and that SQL must still read. Each phrase is replaced
-- with a control character other than a tab or a line break, which JSON can't contain. There are at most 26 phrases.
-- A dictionary is part of the stored format: never change one. Expansion inverts the replacements in reverse order.
create function recibo.compress_text(content text, phrases text[]) returns text language plpgsql immutable strict as $$
declare
    phrase text;
    code int := 0;
begin
    foreach phrase in array phrases loop
        code := case code when 8 then 14 else code + 1 end;
        content := replace(content collate "C", phrase, chr(code));
    end loop;
    return content;
end $$;

create function recibo.expand_text(content text, phrases text[]) returns text language plpgsql immutable strict as $$
begin
    for phrase_index in reverse cardinality(phrases)..1 loop
        content := replace(content collate "C", chr(phrase_index + 5 * (phrase_index > 8)::int), phrases[phrase_index]);
    end loop;
    return content;
end $$;

-- `version_suffix` ends the channel versions of the run that wrote the checkpoint.
create function recibo.list_checkpoint_phrases(checkpoint_id text, version_suffix text) returns text[]
language sql immutable as $$
select array[
    '+00:00","id":"' || checkpoint_id || '","channel_values":{', '.' || version_suffix || '"', '"branch:to:',
    '{"v":4,"ts":"', '},"channel_versions":{', '},"versions_seen":{"__input__":{}', '},"updated_channels":[',
    '"__start__"', '"messages"', '":"']
$$;

create function recibo.list_metadata_phrases(thread_id text) returns text[] language sql immutable as $$
select array[
    ',"parents":{},"run_id":"', thread_id, '{"source":"loop","step":', '","recibo_last_step":', ',"recibo_pending":[',
    '"branch:to:', '],"recibo_format":2}']
$$;

-- The columns `checkpoint` and `metadata` of a compressed row are JSON strings, whereas those of format 1 and of other
-- checkpointers are objects. A compressed `checkpoint` starts with its version suffix, which has seven characters.
create function recibo.compress_checkpoint(checkpoint json, checkpoint_id text, version_suffix text) returns jsonb
language sql stable as $$
select to_jsonb(rpad(version_suffix, 7)
    || recibo.compress_text(checkpoint::text, recibo.list_checkpoint_phrases(checkpoint_id, rpad(version_suffix, 7))))
$$;

create function recibo.compress_metadata(metadata json, thread_id text) returns jsonb language sql stable as $$
select to_jsonb(recibo.compress_text(metadata::text, recibo.list_metadata_phrases(thread_id)))
$$;

create view recibo.expanded_checkpoints as
select thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, type,
    case when jsonb_typeof(checkpoint) = 'string' then recibo.expand_text(substr(checkpoint #>> '{}', 8),
        recibo.list_checkpoint_phrases(checkpoint_id, left(checkpoint #>> '{}', 7)))::jsonb
        else checkpoint end as checkpoint,
    case when jsonb_typeof(metadata) = 'string'
        then recibo.expand_text(metadata #>> '{}', recibo.list_metadata_phrases(thread_id))::jsonb
        else metadata end as metadata
from checkpoints;

-- The events of an orchestrator's commit share a row, which has the `number` of the last one and no `type`. `batch`
-- is a compressed JSON array with an array for each event: its type, its call's id and its detail.
alter table recibo.events alter column type drop not null, add column batch text;

create function recibo.list_event_phrases(execution_id text) returns text[] language sql immutable as $$
select array[
    '"}],["call.started","' || execution_id, '["call.opened","' || execution_id, '[["call.completed","' || execution_id,
    '",{"kind":"delegation","name":"', '",{"kind":"effect","name":"', '","attempt":1,"lookup":false}]]',
    '[["execution.started",null,null]', '["execution.completed",null,null]]']
$$;

create function recibo.expand_event_batch(execution_id text, last_number int, batch text)
returns table (number int, type text, call_id text, detail json) language plpgsql immutable strict rows 3 as $$
declare
    events json := recibo.expand_text(batch, recibo.list_event_phrases(execution_id));
    event json;
begin
    number := last_number - json_array_length(events);
    for event in select json_array_elements(events) loop
        number := number + 1;
        type := event ->> 0;
        call_id := event ->> 1;
        detail := event ->> 2;
        return next;
    end loop;
end $$;

-- A row for each event. Only `row_number`, the `number` of the event's row in `events`, is indexed. It is at least the
-- event's `number`, and has the same order.
create view recibo.expanded_events as
select r.execution_id, e.number, r.at, e.type, e.call_id, e.detail, r.number as row_number
from recibo.events r, lateral (
    select r.number, r.type, r.call_id, r.detail where r.batch is null
    union all
    select * from recibo.expand_event_batch(r.execution_id, r.number, r.batch)) e;

create or replace function recibo.deliver() returns trigger language plpgsql as $$ begin
    if exists (select from recibo.sinks) then
        insert into recibo.deliveries (sink, execution_id, number)
        select s.name, n.execution_id, coalesce(e.number, n.number)
        from noted n left join recibo.expand_event_batch(n.execution_id, n.number, n.batch) e on true
        join recibo.sinks s on coalesce(e.type, n.type) = any(s.types) or '*' = any(s.types);
    end if;
    return null;
end $$;

-- LangGraph's own checkpointer reads whole payloads through these views, if this schema is first in its search path.
-- A view of a subquery is not updatable. A write through a view would bypass fencing, and a delete would leave blocks.
-- `create schema if not exists` would need CREATE on the database even if the schema exists.
do $$ begin
    if to_regnamespace('recibo_langgraph') is null then
        create schema recibo_langgraph;
    end if;
end $$;
create view recibo_langgraph.checkpoints as select * from (select * from recibo.expanded_checkpoints) stored;
create view recibo_langgraph.checkpoint_blobs as
select thread_id, checkpoint_ns, channel, version, type, recibo.read_payload(blob) as blob
from (select * from checkpoint_blobs) stored;
create view recibo_langgraph.checkpoint_writes as
select thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type, recibo.read_payload(blob) as blob, task_path
from (select * from checkpoint_writes) stored;
-- With these rows, the checkpointer's `setup` applies no migration to the views.
create table recibo_langgraph.checkpoint_migrations (v integer primary key);
insert into recibo_langgraph.checkpoint_migrations select v from checkpoint_migrations;

-- For a role named `recibo`, the schema `recibo` is first in the default search path. LangGraph's `setup` would find no
-- migrations there, and create empty tables that shadow the real ones. These views give it the real tables' versions.
do $$ begin
    if to_regclass('recibo.checkpoint_migrations') is null then
        create view recibo.checkpoint_migrations as select v from checkpoint_migrations;
    end if;
    if to_regclass('recibo.store_migrations') is null then
        create view recibo.store_migrations as select v from store_migrations;
    end if;
end $$;
-- The threads and runs of the Agent Server API. A conversation with no row here is a thread too.
create table recibo.threads (
    conversation_id text collate "C" primary key,
    thread_id text collate "C" not null,        -- equals `conversation_id`, unless it was reused after a deletion
    tenant text collate "C",
    created_by text collate "C" not null,
    created_via text collate "C",
    metadata jsonb not null,
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    deleted_at timestamptz                      -- the conversation stays until retention or erasure removes it
);
create unique index threads_thread_id on recibo.threads (thread_id) where deleted_at is null;
create index threads_created_at on recibo.threads (created_at) where deleted_at is null;
create index threads_updated_at on recibo.threads (updated_at) where deleted_at is null;
create index threads_created_by on recibo.threads (created_by) where deleted_at is null;
create index threads_created_via on recibo.threads (created_via) where deleted_at is null and created_via is not null;
create index threads_metadata on recibo.threads using gin (metadata jsonb_path_ops) where deleted_at is null;

-- A run is a segment of an execution: 0 from its start, and the next one from each resume. An execution with no row
-- here has the one run 0. A row is inserted before its execution, and has no meaning unless that is inserted too.
create table recibo.runs (
    conversation_id text collate "C" not null,
    execution_id text collate "C" not null,
    segment integer not null,
    first_event integer not null default 0,     -- the number of the execution's latest event when the run was created
    is_stateless boolean not null default false,
    is_deleted boolean not null default false,
    details bytea,                              -- recibo_api.agent_server.runs.models.RunDetails
    webhook_due_at timestamptz,                 -- set until the run's webhook is delivered
    webhook_failures integer not null default 0,
    created_at timestamptz not null default now(),
    primary key (conversation_id, execution_id, segment)
);
create index runs_webhook_due_at on recibo.runs (webhook_due_at) where webhook_due_at is not null;
-- The audit log. `subject` is a call's id, an execution's id, or the name of another object. `secret` has the salt of
-- the entry's digests, and is null after erasure or retention. A queued row without `entry` stands for its call's state.
create table recibo.audit_queue (
    subject text collate "C" not null,
    id bigint generated always as identity,
    entry json,
    secret bytea,
    queued_at timestamptz not null default now(),
    retry_at timestamptz,                       -- set while the call can't be read
    primary key (subject, id)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
create table recibo.audit_entries (
    index bigint primary key,
    subject text collate "C" not null,
    at timestamptz not null,
    entry json not null,                        -- its text is the leaf
    hashes text not null,                       -- of each complete subtree that ends with this leaf, smallest first
    secret bytea
);
create index audit_entries_subject on recibo.audit_entries (subject);
create index audit_entries_at on recibo.audit_entries (at, index);
create table recibo.audit_head (
    id integer primary key check (id = 1),
    head text not null,                         -- the latest signed tree head
    frontier text not null                      -- the hashes of the tree's complete subtrees, largest first
) with (fillfactor = 20);
-- A trigger covers every statement that settles a call, and costs the services no CPU time.
create function recibo.enqueue_audited_call() returns trigger language plpgsql as $$ begin
    insert into recibo.audit_queue (subject) values (new.id);
    return null;
end $$;
create function recibo.is_audited(state text, receipt json) returns boolean language sql immutable as $$
select state not in ('pending', 'running') and receipt ->> 'kind' in ('effect', 'question')
$$;
create trigger enqueue_audited_call after update of state on recibo.calls for each row
when (new.state <> old.state and new.state not in ('pending', 'running') and new.receipt ->> 'kind' in ('effect', 'question'))
execute function recibo.enqueue_audited_call();
insert into recibo.audit_queue (subject) select id from recibo.calls where recibo.is_audited(state, receipt);


-- Tenants, and grants that are limited to flows. Children and forks inherit `tenant`. `ancestor_flows` is null for a root.
alter table recibo.executions
    add column tenant text collate "C", add column ancestor_flows text[], add column requester_display_name text;

-- Whether an execution is in `scope`, which is the JSON of recibo_platform.database.access_scope.AccessScope.
-- This must match that class's `includes_execution`. A null scope is unrestricted.
create function recibo.is_in_scope(
    scope jsonb, tenant text, flow text, ancestor_flows text[], requested_by text, requested_via text) returns boolean
language sql immutable as $$
select scope is null or ((scope ->> 'tenant' is null or scope ->> 'tenant' = tenant) and (
    scope -> 'flows' ?| (array['*', flow] || ancestor_flows)
    or scope ->> 'requester' in (requested_by, requested_via) and scope ->> 'tenant' is not distinct from tenant
        and scope -> 'requester_flows' ?| (array['*', flow] || ancestor_flows))) is true
$$;

-- The rows of `labels` that index a tenant's executions, and the descendants of a flow's executions.
create function recibo.list_scope_labels(tenant text, flow text, ancestor_flows text[]) returns setof text
language plpgsql immutable rows 1 as $$ begin
    if tenant is not null then
        return next E'\t' || tenant || E'\n' || flow;
    end if;
    if ancestor_flows is not null then
        return query select distinct E'\r' || ancestor from unnest(ancestor_flows) ancestor;
    end if;
end $$;

with recursive lineage as (
    select e.id, p.parent, array[p.flow] as flows
    from recibo.executions e join recibo.executions p on p.id = left(e.parent, 28) where e.parent is not null
    union all
    select l.id, p.parent, p.flow || l.flows from lineage l join recibo.executions p on p.id = left(l.parent, 28)
), children as (
    update recibo.executions e set ancestor_flows = l.flows
    from (select distinct on (id) id, flows from lineage order by id, cardinality(flows) desc) l where e.id = l.id
    returning e.id, e.flow, e.ancestor_flows
)
insert into recibo.labels (label, execution_id)
select label, id from children, recibo.list_scope_labels(null, flow, ancestor_flows) label;
-- The semantic index of the Store. Vectors are arrays that a search casts, so only a search needs pgvector.
create table recibo.item_embeddings (
    prefix text not null,
    key text not null,
    index_id text collate "C" not null,         -- a digest of the model and the default fields
    position integer not null,                  -- an item has one row for each text, or one row with no vector
    item_updated_at timestamptz not null,       -- the row is stale unless this equals `store.updated_at`
    embedding real[],
    encrypted_embedding bytea,
    primary key (prefix, key, index_id, position),
    foreign key (prefix, key) references store on delete cascade
);
alter table recibo.item_embeddings alter column embedding set storage external,
    alter column encrypted_embedding set storage external;
-- The `index` argument of an item's latest write, if it had one. It is empty for `index=False`.
create table recibo.item_index_fields (
    prefix text not null,
    key text not null,
    fields text[] not null,
    primary key (prefix, key),
    foreign key (prefix, key) references store on delete cascade
);
-- The assistants and crons of the Agent Server API. A flow's default assistant is not stored.
create table recibo.assistants (
    tenant text collate "C" not null,           -- empty for no tenant
    assistant_id uuid not null,
    version integer not null,                   -- the current one
    created_by text collate "C" not null,
    is_shared boolean not null,                 -- an operator created it, so every starter of its flow may use it
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    primary key (tenant, assistant_id)
);
create table recibo.assistant_versions (
    tenant text collate "C" not null,
    assistant_id uuid not null,
    version integer not null,
    graph_id text not null,
    name text not null,
    description text,
    metadata jsonb not null,
    settings bytea not null,                    -- its config and context
    created_at timestamptz not null default now(),
    primary key (tenant, assistant_id, version),
    foreign key (tenant, assistant_id) references recibo.assistants on delete cascade
);
create table recibo.crons (
    cron_id uuid primary key,
    tenant text collate "C" not null,
    assistant_id uuid not null,
    graph_id text not null,
    thread_id text collate "C",
    conversation_id text collate "C",
    schedule text not null,
    timezone text,
    end_time timestamptz,
    is_enabled boolean not null,
    metadata jsonb not null,
    payload bytea not null,                     -- the body of each run
    identity bytea not null,                    -- the principal of each run
    created_by text collate "C" not null,
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    next_at timestamptz,                        -- null while it is disabled, and after its end
    claimed_until timestamptz                   -- a replica of the API is creating the run for `next_at`
);
create index crons_assistant_id on recibo.crons (tenant, assistant_id);
create index crons_next_at on recibo.crons (next_at) where next_at is not null;
create index crons_conversation_id on recibo.crons (conversation_id) where conversation_id is not null;
-- A thread's own time to live.
create table recibo.thread_ttls (
    conversation_id text collate "C" primary key references recibo.threads on delete cascade,
    ttl_minutes float8 not null,
    check_at timestamptz                        -- not later than its expiry. Null if the thread never expires
);
create index thread_ttls_check_at on recibo.thread_ttls (check_at) where check_at is not null;

-- The audit log's format of a time, and its access rule. A tombstone outlives its execution's scope.
create function recibo.format_audit_time(at timestamptz) returns text language sql stable as $$
select to_char(at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
$$;
create function recibo.is_audit_subject_in_scope(scope jsonb, audit_subject text) returns boolean
language plpgsql stable as $$ begin
    return scope is null or coalesce(
        (select recibo.is_in_scope(scope, tenant, flow, ancestor_flows, requested_by, requested_via)
        from recibo.executions where id = left(audit_subject, 28) collate "C"),
        (select bool_or(recibo.is_in_scope(scope, d.tenant, d.flow, d.ancestor_flows, null, null))
        from recibo.audit_entries a, json_to_record(a.entry -> 'detail') as d(tenant text, flow text, ancestor_flows text[])
        where a.subject = left(audit_subject, 28) collate "C"
            and a.entry ->> 'name' in ('erase_execution', 'expire_execution')),
        false);
end $$;
-- Legal holds, and the data outside a conversation's own rows that its removal must reach.
create table recibo.legal_holds (
    tenant text collate "C" not null,           -- '' for a hold that applies in every tenant
    name text collate "C" not null,
    labels jsonb,
    execution_id text collate "C",
    placed_by text not null,
    placed_at timestamptz not null default now(),
    primary key (tenant, name),
    check ((labels is null) <> (execution_id is null))
);

-- Whether a conversation that wrote a Store item is selected by a hold.
create function recibo.is_item_held(item_prefix text, item_key text) returns boolean language sql stable as $$
select exists (
    select from recibo.legal_holds h, recibo.item_writers w
    where w.prefix = item_prefix and w.key = item_key
        and (h.tenant = '' or starts_with(w.conversation_id, 'recibo-tenant:' || h.tenant || ':'))
        and (w.labels @> h.labels or exists (
            select from recibo.executions e
            where e.conversation_id = w.conversation_id and (e.id = h.execution_id or e.labels @> h.labels))))
$$;

-- The threads, other than its own, in which a conversation's subgraphs have stored checkpoints.
create table recibo.subgraph_threads (
    conversation_id text collate "C" not null,
    thread_id text collate "C" not null,
    primary key (conversation_id, thread_id)
);
create index subgraph_threads_thread on recibo.subgraph_threads (thread_id);
insert into recibo.subgraph_threads
select distinct e.conversation_id, c.thread_id
from checkpoints c join recibo.executions e on e.id = (c.metadata ->> 'run_id') collate "C"
where not exists (select from recibo.executions where conversation_id = c.thread_id collate "C");

-- The entries of the gateway's cache in Redis. Removal sets `expires_at` to -infinity, and a gateway deletes the entry.
create table recibo.cache_entries (
    execution_id text collate "C" not null,
    key text collate "C" not null,
    expires_at timestamptz not null,
    primary key (execution_id, key)
);
create index cache_entries_expiry on recibo.cache_entries (expires_at);
-- Queries across executions. A running attempt is in `calls_running` instead, so a directly dispatched call gets one
-- entry. `opened_at` is a key column because the index then applies a time range without visiting the table.
create index calls_search on recibo.calls ((state collate "C"), name, id, opened_at) where worker is null;
-- Digests of each call's business key, idempotency key and voters. SQL can't compute an idempotency key, so the ledger
-- adds the terms of the queued calls in the background, and a search also reads the queue.
create table recibo.call_terms (term text collate "C", call_id text collate "C", primary key (term, call_id));
create index call_terms_call on recibo.call_terms (call_id);
create table recibo.call_term_queue (
    call_id text collate "C",
    id bigint generated always as identity,
    primary key (call_id, id)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
create function recibo.enqueue_call_terms() returns trigger language plpgsql as $$ begin
    insert into recibo.call_term_queue (call_id) values (new.id);
    return null;
end $$;
-- A call acquires its business key and receives its votes in updates, so an insert needs no trigger.
create trigger enqueue_call_terms after update of receipt on recibo.calls for each row
when (strpos(new.receipt::text, '"key":') > 0 or strpos(new.receipt::text, '"by":') > 0)
execute function recibo.enqueue_call_terms();
insert into recibo.call_term_queue (call_id)
select id from recibo.calls where receipt ->> 'key' is not null or strpos(receipt::text, '"by":') > 0;
-- The sums of the model requests that are not in `cost_queue`. A request counts once under an empty `label_name`, and
-- once under each label of its execution. A tenant's request counts in the empty `partition` and in the tenant's own.
create table recibo.cost_totals (
    partition text collate "C",
    label_name text collate "C",
    label_value text collate "C",
    day date,
    digest uuid,                                -- of the next five columns, which could exceed the size of a key
    tenant text collate "C",
    flow text collate "C" not null,
    ancestor_flows text[],
    capability text collate "C" not null,
    engine text collate "C" not null,
    request_count bigint not null,
    unpriced_count bigint not null,
    input_tokens bigint not null,
    output_tokens bigint not null,
    usd numeric not null,
    primary key (partition, label_name, label_value, day, digest)
) with (fillfactor = 90);
-- A flag in `model_requests` would need a row lock, which makes a replay skip the response.
create table recibo.cost_queue (call_id text collate "C", request_id text collate "C", primary key (call_id, request_id))
with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
create function recibo.enqueue_request_cost() returns trigger language plpgsql as $$ begin
    insert into recibo.cost_queue values (new.call_id, new.id) on conflict do nothing;
    return null;
end $$;
create trigger enqueue_request_cost after insert on recibo.model_requests for each row
execute function recibo.enqueue_request_cost();
insert into recibo.cost_queue select call_id, id from recibo.model_requests;
-- The rows that one model request adds to `cost_totals`. PostgreSQL reads no field of JSON that has a NUL.
create function recibo.list_request_costs(request_call_id text, request_id text) returns setof recibo.cost_totals
language sql stable rows 2 as $$
select p.name, left(l.name, 255), left(l.value, 255), r.day, r.digest, r.tenant, r.flow, r.ancestor_flows, r.capability,
    r.engine, 1::bigint, r.unpriced_count, r.input_tokens, r.output_tokens, r.usd
from (
    select (r.at at time zone 'UTC')::date as day, e.labels, e.tenant, e.flow, e.ancestor_flows, c.name as capability,
        encode(substring(sha256(convert_to(
            row(e.tenant, e.flow, e.ancestor_flows, c.name, r.engine)::text, 'UTF8')) for 16), 'hex')::uuid as digest,
        coalesce(r.engine, '') as engine,
        (r.usd is null and r.source = 'provider' and r.error is null and r.seconds is not null)::int::bigint
            as unpriced_count,
        coalesce(r.input_tokens, 0) as input_tokens, coalesce(r.output_tokens, 0) as output_tokens,
        coalesce(r.usd, 0) as usd
    from recibo.model_requests m,
    json_to_record(replace(m.record::text, '\u0000', '\u0020')::json) as r(
        at timestamptz, engine text, source text, error text, seconds float8, input_tokens bigint, output_tokens bigint,
        usd numeric),
    lateral (select name from recibo.calls where id = m.call_id offset 0) c,
    lateral (select * from recibo.executions where id = left(m.call_id, 28) offset 0) e
    where m.call_id = request_call_id collate "C" and m.id = request_id collate "C" offset 0) r,
lateral (select '' union all select r.tenant where r.tenant is not null) p(name),
lateral (select '', '' union all select * from jsonb_each_text(r.labels)) l(name, value)
$$;

-- The statuses of the Agent Server API's runs and threads, which are derived from executions and never stored.
create index threads_tenant on recibo.threads (tenant, created_at) where deleted_at is null and tenant is not null;

-- The time in an execution's id, and the least id of a time.
create function recibo.get_id_time(id text) returns timestamptz language sql immutable as $$
select to_timestamp(('x' || left(id, 13))::bit(52)::bigint / 1e6)
$$;

create function recibo.get_min_id(at timestamptz) returns text language sql stable as $$
select lpad(to_hex((extract(epoch from at) * 1000000)::bigint), 13, '0')
$$;

-- Whether only a person's answer can advance the execution. An execution in memory may still be running a node, so its
-- question counts once it is parked, or its specialist is suspended. A value that can't be stored prevents a park, so
-- any question counts after 30 seconds.
create function recibo.is_waiting_for_answer(execution_id text) returns boolean language plpgsql stable as $$ begin
    return coalesce((
        with recursive awaited(id, is_parked, runnable) as (
            select id, owner is null, runnable from recibo.executions where id = execution_id collate "C"
            union all
            select e.id, e.owner is null, e.runnable from awaited a,
            lateral (select id from recibo.calls where wait_reason = 'child' and id > a.id and id < a.id || '.' offset 0) c,
            lateral (select id, owner, runnable from recibo.executions where parent = c.id offset 0) e
        )
        select not bool_or(a.runnable or c.has_work) and bool_or(c.asked_at is not null
            and (a.is_parked or c.is_suspended or c.asked_at < now() - interval '30 seconds'))
        from awaited a, lateral (
            select min(opened_at) filter (where wait_reason in ('approval', 'answer')) as asked_at,
                bool_or(wait_reason = 'nested') is true as is_suspended,
                bool_or(wait_reason is null and state <> 'in_doubt' and receipt ->> 'kind' <> 'timer') is true as has_work
            from recibo.calls where id > a.id and id < a.id || '.' and settled_at is null) c), false);
end $$;

create function recibo.get_run_status(execution_id text, status text, attention json, error json) returns text
language sql stable as $$
select case status when 'completed' then 'success' when 'failed' then 'error' when 'queued' then 'pending'
    when 'cancelled' then case when error ->> 'category' = 'deadline' then 'timeout' else 'interrupted' end
    else case when attention is not null then 'error'
        when recibo.is_waiting_for_answer(execution_id) then 'interrupted' else 'running' end end
$$;

-- The turn that determines a thread's status: the first unfinished one, or else the latest.
-- A thread search forces custom plans. Without these settings, it would plan this statement again for each thread.
create function recibo.get_current_turn(thread_conversation_id text) returns table (id text, thread_status text)
language plpgsql stable rows 1
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off as $$ begin
    return query
    select e.id::text collate "default", case
        when e.status = 'failed' or e.ended_at is null and e.attention is not null then 'error'
        when e.is_state_update and e.status = 'completed' and (
            select k.metadata -> 'recibo_pending' <> '[]' from recibo.expanded_checkpoints k
            where k.thread_id = e.conversation_id and k.checkpoint_ns = ''
                and k.checkpoint_id = (e.heads ->> '') collate "C") then 'interrupted'
        when e.ended_at is not null then 'idle'
        when e.status = 'running' and recibo.is_waiting_for_answer(e.id) then 'interrupted' else 'busy' end
    from recibo.executions e
    where e.conversation_id = thread_conversation_id collate "C" and e.turn >= coalesce((
        select max(c.turn) from recibo.executions c
        where c.conversation_id = thread_conversation_id collate "C" and c.status || '' = 'completed'), 0)
        and not (e.is_state_update and e.status in ('failed', 'cancelled'))
    order by e.ended_at is not null, case when e.ended_at is null then e.turn else -e.turn end limit 1;
end $$;

-- Branches of a conversation. `base_turn` is the last completed turn in the ancestry of the checkpoint that the turn
-- started from, or -1. The turn may reuse the effects of all later turns. It is null if the turn follows the latest one.
alter table recibo.executions add column base_turn integer,
    add column is_state_update boolean not null default false,  -- it runs no node, so it doesn't end that reuse
    add column is_rolled_back boolean not null default false;   -- the Agent Server API omits its checkpoints

-- The JSON that `perform(..., evidence=...)` attaches to an effect for its approvers.
alter table recibo.calls add column evidence bytea;

-- The messages of a model request, if content capture is enabled in the gateway.
alter table recibo.model_requests add column prompt bytea;
-- Each person's votes and answers. A receipt can't be searched by voter, and loses a vote that an edit or a retry clears.
create table recibo.decisions (
    principal text collate "C" not null,
    tenant text collate "C" not null,           -- of the principal; empty if it has none
    number bigint generated by default as identity,
    call_id text collate "C" not null,
    at timestamptz not null default now(),
    approved boolean,                           -- null for an answer
    comment text,
    primary key (principal, tenant, number)
);
create index decisions_call on recibo.decisions (call_id);
insert into recibo.decisions (principal, tenant, call_id, at, approved, comment)
select detail ->> 'by', '', call_id, at, (detail ->> 'approved')::boolean, detail ->> 'comment'
from (
    select * from recibo.events
    where type in ('question.voted', 'question.answered') and strpos(detail::text, '\u0000') = 0 offset 0) votes
where detail ->> 'by' is not null order by at;

-- Format 1 named every JWT's user by `sub`. Its executions, Store namespaces and idempotency keys depend on those names.
create table recibo.identity_claim (id integer primary key check (id = 1), claim text not null);
insert into recibo.identity_claim select 1, 'sub'
where exists (select from recibo.executions) or exists (select from recibo.erased_requests)
    or exists (select from recibo.item_writers);
-- Whether an execution of the conversation, or one of its descendants, has requested an effect.
create function recibo.has_effects(root_conversation_id text) returns boolean language sql stable as $$
with recursive family(id) as (
    select id from recibo.executions where conversation_id = root_conversation_id collate "C"
    union all
    select c.id from family f, lateral (
        select id from recibo.executions where parent > f.id and parent < f.id || '.' offset 0) c
)
select exists (select from family f, lateral (
    select from recibo.calls where id > f.id and id < f.id || '.' and receipt ->> 'kind' = 'effect' limit 1) c)
$$;

-- The labels by which erasure and legal holds select a thread with no execution, a cron or an assistant.
create function recibo.get_object_labels(created_by text, metadata jsonb) returns jsonb language sql immutable as $$
select case jsonb_typeof(metadata -> 'recibo_labels') when 'object' then metadata -> 'recibo_labels' else '{}' end
    || jsonb_build_object('recibo.user', created_by)
$$;

-- A thread is interrupted if its last state update has left pending nodes. Other executions have no entry.
create index executions_state_updates on recibo.executions (conversation_id) where is_state_update;

-- The fields of an execution that a search of the inbox matches, one on each line.
create function recibo.build_search_text(e recibo.executions) returns text language sql stable as $$
select concat_ws(E'\n', e.id, e.flow, e.requested_by, e.requester_display_name,
    (select string_agg(key || '=' || value, E'\n') from jsonb_each_text(e.labels)))
$$;

-- What the inbox filters, counts and sorts by. Parsing each receipt and joining each execution would take three times as
-- long. The fields that come from the execution never change once it has a call.
create type recibo.question_summary as (
    tenant text, flow text, requested_by text, requested_via text,
    expiry_delay float8,                        -- the seconds from `due_at`, which may be an escalation, to the expiry
    has_non_ascii_name boolean,                 -- in `ineligible_names`
    ancestor_flows text[],
    grants text[],                              -- each `ROLE` and `ROLE:FLOW` that may answer now
    ineligible_names text[],                    -- voters and excluded requesters, with ASCII letters in lower case
    labels jsonb,
    search_text text
);
-- Set while `wait_reason` is 'approval' or 'answer', by each statement that writes the receipt of such a call.
alter table recibo.calls add column open_question recibo.question_summary;

-- This must match `recibo_contracts.calls.approvals`. It returns null for a receipt whose fields have other types.
create function recibo.summarize_question(call_id text, receipt_text text) returns recibo.question_summary
language plpgsql stable as $$
declare
    receipt jsonb;
    policy jsonb;
    is_escalated boolean;
    roles text[];
    names text[];
    e recibo.executions;
begin
    select * into e from recibo.executions where id = left(call_id, 28) collate "C";
    receipt := jsonb_strip_nulls(receipt_text::jsonb);
    policy := coalesce(receipt #> '{ballot,worker_policy}', receipt -> 'policy');
    is_escalated := (receipt #>> '{ballot,escalated}' = 'true') is true;
    roles := array(select jsonb_array_elements_text(policy -> 'roles')
        union select jsonb_array_elements_text(policy #> '{rule,escalate_to}') where is_escalated);
    names := array(
        select lower(name collate "C") from unnest(
            array(select vote #>> array['by', field]
                from jsonb_array_elements(receipt #> '{ballot,votes}') vote, unnest('{name,alternate_name}'::text[]) field)
            || case when policy #>> '{rule,excludes_requester}' = 'true' then e.repeated_by || e.requested_by end) name
        where name is not null);
    return row(
        e.tenant, e.flow, e.requested_by, e.requested_via,
        coalesce(case when not is_escalated then
            coalesce((policy ->> 'expires')::float8, 0) - (policy #>> '{rule,escalate_after}')::float8 end, 0),
        octet_length(names::text) > length(names::text), e.ancestor_flows,
        roles || array(
            select role || ':' || flow from unnest(roles) role, unnest(e.ancestor_flows || e.flow) flow where role <> '*'),
        names, e.labels, concat_ws(E'\n', call_id, receipt ->> 'name', recibo.build_search_text(e))
    )::recibo.question_summary;
exception when data_exception then
    return null;
end $$;
update recibo.calls set open_question = recibo.summarize_question(id, receipt::text)
where wait_reason in ('approval', 'answer');

-- Whether a question is in `scope` through its execution, or through a role as in `AccessScope.includes_question`.
create function recibo.is_question_in_scope(scope jsonb, q recibo.question_summary) returns boolean
language sql immutable as $$
select scope is null
    or (scope -> 'question_grants' ?| q.grants and (scope ->> 'tenant' is null or scope ->> 'tenant' = q.tenant)) is true
    or recibo.is_in_scope(scope, q.tenant, q.flow, q.ancestor_flows, q.requested_by, q.requested_via)
$$;

-- The approvals and questions that accept an answer now. An ended execution has open calls only until it is finalized,
-- apart from its undo, which avoids a join for each call.
create view recibo.open_questions as
select * from (
    select id, name, wait_reason, opened_at, open_question as summary, input, evidence,
        coalesce(date_part('epoch', due_at) + (open_question).expiry_delay, 'infinity') as expiry_time
    from recibo.calls
    where wait_reason in ('approval', 'answer') and quarantine is null
        and (left(id, 28) not in (select id from recibo.executions where needs_finalization and ended_at is not null)
            or id in (select undoing collate "C" from recibo.executions where needs_finalization and ended_at is not null))
) questions where expiry_time > (select date_part('epoch', now()));
