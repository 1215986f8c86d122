--
-- PostgreSQL database dump
--

\restrict 0rpV7Hc3jvSmAX8ofwjD01uHZY4wmRa2RkNr98gp6WyySWj6vhoFmzs5iY9zj1C

-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: recibo; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA recibo;


--
-- Name: deliver(); Type: FUNCTION; Schema: recibo; Owner: -
--

CREATE FUNCTION recibo.deliver() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ begin
    insert into recibo.deliveries (sink, execution_id, number)
    select s.name, n.execution_id, n.number
    from recibo.sinks s join noted n on n.type = any(s.types) or '*' = any(s.types);
    return null;
end $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: calls; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.calls (
    id text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    name text NOT NULL COLLATE pg_catalog."C",
    step text,
    task text,
    done boolean DEFAULT false NOT NULL,
    version integer DEFAULT 0 NOT NULL,
    receipt json NOT NULL,
    state text NOT NULL,
    hold text,
    worker text COLLATE pg_catalog."C",
    alert boolean DEFAULT false NOT NULL,
    due_at timestamp with time zone,
    queued_at timestamp with time zone,
    lined_at timestamp with time zone,
    priority smallint DEFAULT 0 NOT NULL,
    share text COLLATE pg_catalog."C",
    rank bigint,
    undo boolean DEFAULT false NOT NULL,
    "position" bigint,
    opened_at timestamp with time zone DEFAULT now() NOT NULL,
    settled_at timestamp with time zone,
    input bytea NOT NULL,
    requested bytea,
    output bytea,
    packed bytea
)
WITH (fillfactor='80', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='20000', toast_tuple_target='8160');
ALTER TABLE ONLY recibo.calls ALTER COLUMN input SET STORAGE EXTERNAL;
ALTER TABLE ONLY recibo.calls ALTER COLUMN requested SET COMPRESSION lz4;
ALTER TABLE ONLY recibo.calls ALTER COLUMN output SET COMPRESSION lz4;
ALTER TABLE ONLY recibo.calls ALTER COLUMN packed SET COMPRESSION lz4;


--
-- Name: is_provisional(recibo.calls, text); Type: FUNCTION; Schema: recibo; Owner: -
--

CREATE FUNCTION recibo.is_provisional(holder recibo.calls, sharer text) RETURNS boolean
    LANGUAGE sql STABLE
    AS $$
select holder.undo and holder.state = 'completed' and exists (
    select from recibo.executions h, recibo.executions s
    where h.id = left(holder.id, 28) and s.id = left(sharer, 28) collate "C" and h.status <> 'completed'
        and coalesce(h.root, h.id) <> coalesce(s.root, s.id))
$$;


--
-- Name: checkpoint_blobs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.checkpoint_blobs (
    thread_id text NOT NULL COLLATE pg_catalog."C",
    checkpoint_ns text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    channel text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL COLLATE pg_catalog."C",
    type text NOT NULL,
    blob bytea
);
ALTER TABLE ONLY public.checkpoint_blobs ALTER COLUMN blob SET COMPRESSION lz4;


--
-- Name: checkpoint_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.checkpoint_migrations (
    v integer NOT NULL
);


--
-- Name: checkpoint_writes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.checkpoint_writes (
    thread_id text NOT NULL COLLATE pg_catalog."C",
    checkpoint_ns text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    checkpoint_id text NOT NULL COLLATE pg_catalog."C",
    task_id text NOT NULL COLLATE pg_catalog."C",
    idx integer NOT NULL,
    channel text NOT NULL,
    type text,
    blob bytea NOT NULL,
    task_path text DEFAULT ''::text NOT NULL
);
ALTER TABLE ONLY public.checkpoint_writes ALTER COLUMN blob SET COMPRESSION lz4;


--
-- Name: checkpoints; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.checkpoints (
    thread_id text NOT NULL COLLATE pg_catalog."C",
    checkpoint_ns text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    checkpoint_id text NOT NULL COLLATE pg_catalog."C",
    parent_checkpoint_id text COLLATE pg_catalog."C",
    type text,
    checkpoint jsonb NOT NULL,
    metadata jsonb DEFAULT '{}'::jsonb NOT NULL
);


--
-- Name: store; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.store (
    prefix text NOT NULL,
    key text NOT NULL,
    value jsonb NOT NULL,
    created_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP,
    updated_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP,
    expires_at timestamp with time zone,
    ttl_minutes integer
);


--
-- Name: store_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.store_migrations (
    v integer NOT NULL
);


--
-- Name: breakers; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.breakers (
    name text NOT NULL COLLATE pg_catalog."C",
    failures integer NOT NULL,
    failed_at timestamp with time zone NOT NULL
)
WITH (fillfactor='20');


--
-- Name: business_keys; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.business_keys (
    effect text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    holder text NOT NULL COLLATE pg_catalog."C",
    undone boolean DEFAULT false NOT NULL
);


--
-- Name: capabilities; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.capabilities (
    name text NOT NULL COLLATE pg_catalog."C",
    terms json NOT NULL,
    input_schema text NOT NULL,
    output_schema text NOT NULL
);


--
-- Name: chunks; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.chunks (
    call_id text NOT NULL COLLATE pg_catalog."C",
    token text NOT NULL,
    start integer NOT NULL,
    data bytea NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE ONLY recibo.chunks ALTER COLUMN data SET COMPRESSION lz4;


--
-- Name: deliveries; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.deliveries (
    sink text NOT NULL COLLATE pg_catalog."C",
    execution_id text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    error text
);


--
-- Name: encryption_keys; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.encryption_keys (
    id text NOT NULL
);


--
-- Name: erased_requests; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.erased_requests (
    request_key text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: events; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.events (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    number integer NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    type text NOT NULL,
    call_id text,
    detail json
);


--
-- Name: executions; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.executions (
    id text NOT NULL COLLATE pg_catalog."C",
    conversation_id text NOT NULL COLLATE pg_catalog."C",
    turn integer,
    flow text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL,
    runnable boolean NOT NULL,
    owner text COLLATE pg_catalog."C",
    token text,
    fingerprint text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    heads json DEFAULT '{}'::json NOT NULL,
    wake bigint DEFAULT 0 NOT NULL,
    traced bigint DEFAULT 0 NOT NULL,
    events integer DEFAULT 1 NOT NULL,
    takeovers integer DEFAULT 0 NOT NULL,
    followed boolean DEFAULT false NOT NULL,
    loose_ends boolean DEFAULT false NOT NULL,
    streamed boolean DEFAULT false NOT NULL,
    priority smallint DEFAULT 0 NOT NULL,
    share text COLLATE pg_catalog."C",
    rank bigint DEFAULT 0 NOT NULL,
    start_at timestamp with time zone,
    deadline timestamp with time zone,
    due_at timestamp with time zone,
    parent text COLLATE pg_catalog."C",
    root text COLLATE pg_catalog."C",
    depth smallint DEFAULT 0 NOT NULL,
    orphaned boolean DEFAULT false NOT NULL,
    undoes boolean DEFAULT false NOT NULL,
    undoing text,
    forked_from text,
    origin text COLLATE pg_catalog."C",
    inherited text[],
    superseded boolean DEFAULT false NOT NULL,
    attention json,
    restores double precision[],
    released text[],
    output bytea,
    error json,
    labels jsonb NOT NULL,
    requested_by text NOT NULL,
    request_key text COLLATE pg_catalog."C",
    request_digest text,
    traceparent text NOT NULL,
    tracestate text,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    ended_at timestamp with time zone
)
WITH (fillfactor='70', autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='20000');
ALTER TABLE ONLY recibo.executions ALTER COLUMN output SET COMPRESSION lz4;


--
-- Name: graphs; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.graphs (
    fingerprint text NOT NULL COLLATE pg_catalog."C",
    flow text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL,
    outline json NOT NULL,
    drawing json,
    input_schema text NOT NULL,
    vetted boolean NOT NULL,
    first_seen timestamp with time zone DEFAULT now() NOT NULL,
    current_at timestamp with time zone
);


--
-- Name: members; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.members (
    id text NOT NULL COLLATE pg_catalog."C",
    serves text[] NOT NULL,
    lease_until timestamp with time zone NOT NULL
)
WITH (fillfactor='50');


--
-- Name: offered; Type: VIEW; Schema: recibo; Owner: -
--

CREATE VIEW recibo.offered AS
 SELECT DISTINCT ON (flow) fingerprint
   FROM recibo.graphs
  WHERE (fingerprint = ANY (ARRAY( SELECT substr(served.served, 2) AS substr
           FROM ( SELECT DISTINCT members.serves
                   FROM recibo.members
                  WHERE (members.lease_until > now())) m,
            LATERAL unnest(m.serves) served(served)
          WHERE (served.served ^@ '+'::text))))
  ORDER BY flow, first_seen DESC;


--
-- Name: flows; Type: VIEW; Schema: recibo; Owner: -
--

CREATE VIEW recibo.flows AS
 SELECT DISTINCT ON (flow) flow AS name,
    fingerprint,
    version,
    outline,
    input_schema,
    vetted
   FROM recibo.graphs
  WHERE (current_at IS NOT NULL)
  ORDER BY flow, (fingerprint IN ( SELECT offered.fingerprint
           FROM recibo.offered)) DESC, current_at DESC;


--
-- Name: history; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.history (
    name text NOT NULL COLLATE pg_catalog."C",
    minute timestamp with time zone NOT NULL,
    measure text NOT NULL COLLATE pg_catalog."C",
    value double precision NOT NULL
)
WITH (fillfactor='70');


--
-- Name: inputs; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.inputs (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    input bytea NOT NULL,
    context bytea
);
ALTER TABLE ONLY recibo.inputs ALTER COLUMN input SET COMPRESSION lz4;


--
-- Name: lineage; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.lineage (
    id integer DEFAULT 1 NOT NULL,
    relation oid,
    timeline text,
    written_by text,
    restored_at double precision
);


--
-- Name: intact; Type: VIEW; Schema: recibo; Owner: -
--

CREATE VIEW recibo.intact AS
 SELECT written_by
   FROM recibo.lineage
  WHERE ((id = 1) AND (relation = tableoid) AND (written_by = (xmin)::text));


--
-- Name: item_writers; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.item_writers (
    id text NOT NULL COLLATE pg_catalog."C",
    prefix text NOT NULL,
    key text NOT NULL,
    conversation_id text NOT NULL COLLATE pg_catalog."C",
    labels jsonb NOT NULL
);


--
-- Name: labels; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.labels (
    label text NOT NULL COLLATE pg_catalog."C",
    execution_id text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: memories; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.memories (
    conversation_id text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    id bigint NOT NULL,
    call_id text NOT NULL COLLATE pg_catalog."C",
    token text NOT NULL,
    turn bytea NOT NULL,
    acceptance text COLLATE pg_catalog."C"
);
ALTER TABLE ONLY recibo.memories ALTER COLUMN turn SET COMPRESSION lz4;


--
-- Name: memories_id_seq; Type: SEQUENCE; Schema: recibo; Owner: -
--

ALTER TABLE recibo.memories ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME recibo.memories_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: migrations; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.migrations (
    version integer NOT NULL,
    at timestamp with time zone DEFAULT now()
);


--
-- Name: model_requests; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.model_requests (
    call_id text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    attempt text NOT NULL,
    digest text NOT NULL,
    record json NOT NULL,
    response bytea,
    replayed_by text,
    open_until timestamp with time zone,
    heard_at timestamp with time zone DEFAULT now() NOT NULL,
    held_tokens bigint DEFAULT 0 NOT NULL,
    held_usd numeric DEFAULT 0 NOT NULL,
    payer text COLLATE pg_catalog."C"
);
ALTER TABLE ONLY recibo.model_requests ALTER COLUMN response SET COMPRESSION lz4;


--
-- Name: positions; Type: SEQUENCE; Schema: recibo; Owner: -
--

CREATE SEQUENCE recibo.positions
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: schedules; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.schedules (
    name text NOT NULL COLLATE pg_catalog."C",
    schedule json NOT NULL,
    paused boolean DEFAULT false NOT NULL,
    next_at timestamp with time zone,
    last_execution text COLLATE pg_catalog."C"
);


--
-- Name: schemas; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.schemas (
    digest text NOT NULL COLLATE pg_catalog."C",
    schema text NOT NULL
);


--
-- Name: set_aside; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.set_aside (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL,
    subject text NOT NULL,
    reason text NOT NULL,
    sample text NOT NULL
);


--
-- Name: set_aside_id_seq; Type: SEQUENCE; Schema: recibo; Owner: -
--

ALTER TABLE recibo.set_aside ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME recibo.set_aside_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: signals; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.signals (
    id bigint NOT NULL,
    execution_id text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL,
    request_key text,
    payload bytea NOT NULL,
    taken_by text
);
ALTER TABLE ONLY recibo.signals ALTER COLUMN payload SET COMPRESSION lz4;


--
-- Name: signals_id_seq; Type: SEQUENCE; Schema: recibo; Owner: -
--

ALTER TABLE recibo.signals ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME recibo.signals_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: sinks; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.sinks (
    name text NOT NULL COLLATE pg_catalog."C",
    types text[] NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL
);


--
-- Name: spending; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.spending (
    execution_id text NOT NULL COLLATE pg_catalog."C",
    tokens bigint NOT NULL,
    usd numeric NOT NULL
)
WITH (fillfactor='70');


--
-- Name: throttles; Type: TABLE; Schema: recibo; Owner: -
--

CREATE TABLE recibo.throttles (
    name text NOT NULL COLLATE pg_catalog."C",
    version bigint DEFAULT 0 NOT NULL,
    tokens double precision DEFAULT 1 NOT NULL,
    at timestamp with time zone DEFAULT now() NOT NULL
)
WITH (fillfactor='20');


--
-- Data for Name: checkpoint_blobs; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.checkpoint_blobs (thread_id, checkpoint_ns, channel, version, type, blob) FROM stdin;
finished		__start__	00000001.c181a7698b	msgpack	\\x82a3746167a866696e6973686564a977616974735f666f72a76e6f7468696e67
cancelled		__start__	00000001.d95f133036	msgpack	\\x82a3746167a963616e63656c6c6564a977616974735f666f72a67369676e616c
signal		__start__	00000001.f128414825	msgpack	\\x82a3746167a67369676e616ca977616974735f666f72a67369676e616c
answer		__start__	00000001.4638a2c3ae	msgpack	\\x82a3746167a6616e73776572a977616974735f666f72a6616e73776572
approval		__start__	00000001.3c6a9cf8d3	msgpack	\\x82a3746167a8617070726f76616ca977616974735f666f72a8617070726f76616c
child		__start__	00000001.8c924b4a28	msgpack	\\x82a3746167a56368696c64a977616974735f666f72a56368696c64
finished		kept	00000003.c181a7698b	msgpack	\\xc76a0193a86275696c74696e73a57475706c659192c73c0595a36b6974a4446f6e6583a3746167a866696e6973686564a576616c7565c0a673657269616c01b36d6f64656c5f76616c69646174655f6a736f6e80c7160093a7646563696d616ca7446563696d616ca4312e3130
cancelled		kept	00000003.d95f133036	msgpack	\\xc76b0193a86275696c74696e73a57475706c659192c73d0595a36b6974a4446f6e6583a3746167a963616e63656c6c6564a576616c7565c0a673657269616c02b36d6f64656c5f76616c69646174655f6a736f6e80c7160093a7646563696d616ca7446563696d616ca4312e3130
signal		kept	00000003.f128414825	msgpack	\\xc7680193a86275696c74696e73a57475706c659192c73a0595a36b6974a4446f6e6583a3746167a67369676e616ca576616c7565c0a673657269616c03b36d6f64656c5f76616c69646174655f6a736f6e80c7160093a7646563696d616ca7446563696d616ca4312e3130
answer		kept	00000003.4638a2c3ae	msgpack	\\xc7680193a86275696c74696e73a57475706c659192c73a0595a36b6974a4446f6e6583a3746167a6616e73776572a576616c7565c0a673657269616c04b36d6f64656c5f76616c69646174655f6a736f6e80c7160093a7646563696d616ca7446563696d616ca4312e3130
approval		kept	00000003.3c6a9cf8d3	msgpack	\\xc76a0193a86275696c74696e73a57475706c659192c73c0595a36b6974a4446f6e6583a3746167a8617070726f76616ca576616c7565c0a673657269616c05b36d6f64656c5f76616c69646174655f6a736f6e80c7160093a7646563696d616ca7446563696d616ca4312e3130
child		kept	00000003.8c924b4a28	msgpack	\\xc7670193a86275696c74696e73a57475706c659192c7390595a36b6974a4446f6e6583a3746167a56368696c64a576616c7565c0a673657269616c06b36d6f64656c5f76616c69646174655f6a736f6e80c7160093a7646563696d616ca7446563696d616ca4312e3130
doubt		__start__	00000001.f743878dda	msgpack	\\x82a3746167a5646f756274a977616974735f666f72a5646f756274
doubt		kept	00000003.f743878dda	msgpack	\\xc7670193a86275696c74696e73a57475706c659192c7390595a36b6974a4446f6e6583a3746167a5646f756274a576616c7565c0a673657269616c07b36d6f64656c5f76616c69646174655f6a736f6e80c7160093a7646563696d616ca7446563696d616ca4312e3130
finished		log	00000004.c181a7698b	msgpack	\\x91a76e6f7468696e67
finished		log	00000005.c181a7698b	msgpack	\\x92a76e6f7468696e67be7475706c652066696e697368656420446563696d616c2827312e31302729
66416a2c489ea27fbff4cfc406b2		__start__	00000001.441bf535b2	msgpack	\\x82a3746167ab6368696c642f6368696c64a977616974735f666f72a67369676e616c
66416a2c489ea27fbff4cfc406b2		kept	00000003.441bf535b2	msgpack	\\xc76d0193a86275696c74696e73a57475706c659192c73f0595a36b6974a4446f6e6583a3746167ab6368696c642f6368696c64a576616c7565c0a673657269616c11b36d6f64656c5f76616c69646174655f6a736f6e80c7160093a7646563696d616ca7446563696d616ca4312e3130
\.


--
-- Data for Name: checkpoint_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.checkpoint_migrations (v) FROM stdin;
0
1
2
3
4
5
6
7
8
9
\.


--
-- Data for Name: checkpoint_writes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.checkpoint_writes (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type, blob, task_path) FROM stdin;
\.


--
-- Data for Name: checkpoints; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.checkpoints (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata) FROM stdin;
finished		1f206b46-f0f4-657a-bfff-0c59deafd124	\N	\N	{"v": 4, "id": "1f206b46-f0f4-657a-bfff-0c59deafd124", "ts": "2027-01-02T13:57:22.905831+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000001.c181a7698b"}, "updated_channels": ["__start__"]}	{"step": -1, "run_id": "66416a2c106f6f043a88b4222825", "source": "input", "parents": {}, "recibo_pending": ["__start__"], "recibo_last_step": 10007}
finished		1f206b46-f0f5-6efa-8000-c8ecbe9feee0	1f206b46-f0f4-657a-bfff-0c59deafd124	\N	{"v": 4, "id": "1f206b46-f0f5-6efa-8000-c8ecbe9feee0", "ts": "2027-01-02T13:57:22.906485+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000001.c181a7698b"}}, "channel_values": {"tag": "finished", "waits_for": "nothing", "branch:to:before": null}, "channel_versions": {"tag": "00000002.c181a7698b", "__start__": "00000002.c181a7698b", "waits_for": "00000002.c181a7698b", "branch:to:before": "00000002.c181a7698b"}, "updated_channels": ["branch:to:before", "tag", "waits_for"]}	{"step": 0, "run_id": "66416a2c106f6f043a88b4222825", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:before"], "recibo_last_step": 10007}
cancelled		1f206b46-f13d-6c1f-bfff-25c717289a57	\N	\N	{"v": 4, "id": "1f206b46-f13d-6c1f-bfff-25c717289a57", "ts": "2027-01-02T13:57:22.935902+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000001.d95f133036"}, "updated_channels": ["__start__"]}	{"step": -1, "run_id": "66416a2c1a7d7b9e1fbad4d664c6", "source": "input", "parents": {}, "recibo_pending": ["__start__"], "recibo_last_step": 10007}
cancelled		1f206b46-f13f-6057-8000-f97926e0579d	1f206b46-f13d-6c1f-bfff-25c717289a57	\N	{"v": 4, "id": "1f206b46-f13f-6057-8000-f97926e0579d", "ts": "2027-01-02T13:57:22.936421+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000001.d95f133036"}}, "channel_values": {"tag": "cancelled", "waits_for": "signal", "branch:to:before": null}, "channel_versions": {"tag": "00000002.d95f133036", "__start__": "00000002.d95f133036", "waits_for": "00000002.d95f133036", "branch:to:before": "00000002.d95f133036"}, "updated_channels": ["branch:to:before", "tag", "waits_for"]}	{"step": 0, "run_id": "66416a2c1a7d7b9e1fbad4d664c6", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:before"], "recibo_last_step": 10007}
signal		1f206b46-f157-6bdf-bfff-33ce7cb47479	\N	\N	{"v": 4, "id": "1f206b46-f157-6bdf-bfff-33ce7cb47479", "ts": "2027-01-02T13:57:22.946544+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000001.f128414825"}, "updated_channels": ["__start__"]}	{"step": -1, "run_id": "66416a2c1d5b485b5d8e48196364", "source": "input", "parents": {}, "recibo_pending": ["__start__"], "recibo_last_step": 10007}
signal		1f206b46-f159-60e1-8000-078574e1960c	1f206b46-f157-6bdf-bfff-33ce7cb47479	\N	{"v": 4, "id": "1f206b46-f159-60e1-8000-078574e1960c", "ts": "2027-01-02T13:57:22.947083+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000001.f128414825"}}, "channel_values": {"tag": "signal", "waits_for": "signal", "branch:to:before": null}, "channel_versions": {"tag": "00000002.f128414825", "__start__": "00000002.f128414825", "waits_for": "00000002.f128414825", "branch:to:before": "00000002.f128414825"}, "updated_channels": ["branch:to:before", "tag", "waits_for"]}	{"step": 0, "run_id": "66416a2c1d5b485b5d8e48196364", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:before"], "recibo_last_step": 10007}
answer		1f206b46-f17f-679a-bfff-4b48492f5bfa	\N	\N	{"v": 4, "id": "1f206b46-f17f-679a-bfff-4b48492f5bfa", "ts": "2027-01-02T13:57:22.962821+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000001.4638a2c3ae"}, "updated_channels": ["__start__"]}	{"step": -1, "run_id": "66416a2c219220fa61638355bf1f", "source": "input", "parents": {}, "recibo_pending": ["__start__"], "recibo_last_step": 10007}
answer		1f206b46-f180-6bb7-8000-9936d18ed711	1f206b46-f17f-679a-bfff-4b48492f5bfa	\N	{"v": 4, "id": "1f206b46-f180-6bb7-8000-9936d18ed711", "ts": "2027-01-02T13:57:22.963320+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000001.4638a2c3ae"}}, "channel_values": {"tag": "answer", "waits_for": "answer", "branch:to:before": null}, "channel_versions": {"tag": "00000002.4638a2c3ae", "__start__": "00000002.4638a2c3ae", "waits_for": "00000002.4638a2c3ae", "branch:to:before": "00000002.4638a2c3ae"}, "updated_channels": ["branch:to:before", "tag", "waits_for"]}	{"step": 0, "run_id": "66416a2c219220fa61638355bf1f", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:before"], "recibo_last_step": 10007}
approval		1f206b46-f194-6560-bfff-8ebfea491f73	\N	\N	{"v": 4, "id": "1f206b46-f194-6560-bfff-8ebfea491f73", "ts": "2027-01-02T13:57:22.971366+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000001.3c6a9cf8d3"}, "updated_channels": ["__start__"]}	{"step": -1, "run_id": "66416a2c2481473bb7370027bb5b", "source": "input", "parents": {}, "recibo_pending": ["__start__"], "recibo_last_step": 10007}
approval		1f206b46-f195-6459-8000-ee7ec2e31410	1f206b46-f194-6560-bfff-8ebfea491f73	\N	{"v": 4, "id": "1f206b46-f195-6459-8000-ee7ec2e31410", "ts": "2027-01-02T13:57:22.971750+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000001.3c6a9cf8d3"}}, "channel_values": {"tag": "approval", "waits_for": "approval", "branch:to:before": null}, "channel_versions": {"tag": "00000002.3c6a9cf8d3", "__start__": "00000002.3c6a9cf8d3", "waits_for": "00000002.3c6a9cf8d3", "branch:to:before": "00000002.3c6a9cf8d3"}, "updated_channels": ["branch:to:before", "tag", "waits_for"]}	{"step": 0, "run_id": "66416a2c2481473bb7370027bb5b", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:before"], "recibo_last_step": 10007}
child		1f206b46-f1b2-6a11-bfff-b4f1502a728b	\N	\N	{"v": 4, "id": "1f206b46-f1b2-6a11-bfff-b4f1502a728b", "ts": "2027-01-02T13:57:22.983774+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000001.8c924b4a28"}, "updated_channels": ["__start__"]}	{"step": -1, "run_id": "66416a2c2788e235872477d77e56", "source": "input", "parents": {}, "recibo_pending": ["__start__"], "recibo_last_step": 10007}
child		1f206b46-f1b3-6de0-8000-01ee7d78e7cb	1f206b46-f1b2-6a11-bfff-b4f1502a728b	\N	{"v": 4, "id": "1f206b46-f1b3-6de0-8000-01ee7d78e7cb", "ts": "2027-01-02T13:57:22.984280+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000001.8c924b4a28"}}, "channel_values": {"tag": "child", "waits_for": "child", "branch:to:before": null}, "channel_versions": {"tag": "00000002.8c924b4a28", "__start__": "00000002.8c924b4a28", "waits_for": "00000002.8c924b4a28", "branch:to:before": "00000002.8c924b4a28"}, "updated_channels": ["branch:to:before", "tag", "waits_for"]}	{"step": 0, "run_id": "66416a2c2788e235872477d77e56", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:before"], "recibo_last_step": 10007}
finished		1f206b46-f1c3-62e1-8001-d95557ad4cc8	1f206b46-f0f5-6efa-8000-c8ecbe9feee0	\N	{"v": 4, "id": "1f206b46-f1c3-62e1-8001-d95557ad4cc8", "ts": "2027-01-02T13:57:22.990550+00:00", "versions_seen": {"before": {"branch:to:before": "00000002.c181a7698b"}, "__input__": {}, "__start__": {"__start__": "00000001.c181a7698b"}}, "channel_values": {"tag": "finished", "waits_for": "nothing", "branch:to:middle": null}, "channel_versions": {"tag": "00000002.c181a7698b", "kept": "00000003.c181a7698b", "__start__": "00000002.c181a7698b", "waits_for": "00000002.c181a7698b", "branch:to:before": "00000003.c181a7698b", "branch:to:middle": "00000003.c181a7698b"}, "updated_channels": ["branch:to:middle", "kept"]}	{"step": 1, "run_id": "66416a2c106f6f043a88b4222825", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:middle"], "recibo_last_step": 10007}
cancelled		1f206b46-f1c5-6710-8001-7684b10ddf26	1f206b46-f13f-6057-8000-f97926e0579d	\N	{"v": 4, "id": "1f206b46-f1c5-6710-8001-7684b10ddf26", "ts": "2027-01-02T13:57:22.991479+00:00", "versions_seen": {"before": {"branch:to:before": "00000002.d95f133036"}, "__input__": {}, "__start__": {"__start__": "00000001.d95f133036"}}, "channel_values": {"tag": "cancelled", "waits_for": "signal", "branch:to:middle": null}, "channel_versions": {"tag": "00000002.d95f133036", "kept": "00000003.d95f133036", "__start__": "00000002.d95f133036", "waits_for": "00000002.d95f133036", "branch:to:before": "00000003.d95f133036", "branch:to:middle": "00000003.d95f133036"}, "updated_channels": ["branch:to:middle", "kept"]}	{"step": 1, "run_id": "66416a2c1a7d7b9e1fbad4d664c6", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:middle"], "recibo_last_step": 10007}
signal		1f206b46-f1c5-6d99-8001-538bb4a5aafa	1f206b46-f159-60e1-8000-078574e1960c	\N	{"v": 4, "id": "1f206b46-f1c5-6d99-8001-538bb4a5aafa", "ts": "2027-01-02T13:57:22.991648+00:00", "versions_seen": {"before": {"branch:to:before": "00000002.f128414825"}, "__input__": {}, "__start__": {"__start__": "00000001.f128414825"}}, "channel_values": {"tag": "signal", "waits_for": "signal", "branch:to:middle": null}, "channel_versions": {"tag": "00000002.f128414825", "kept": "00000003.f128414825", "__start__": "00000002.f128414825", "waits_for": "00000002.f128414825", "branch:to:before": "00000003.f128414825", "branch:to:middle": "00000003.f128414825"}, "updated_channels": ["branch:to:middle", "kept"]}	{"step": 1, "run_id": "66416a2c1d5b485b5d8e48196364", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:middle"], "recibo_last_step": 10007}
answer		1f206b46-f1cc-6ba9-8001-9a322e8d4fb3	1f206b46-f180-6bb7-8000-9936d18ed711	\N	{"v": 4, "id": "1f206b46-f1cc-6ba9-8001-9a322e8d4fb3", "ts": "2027-01-02T13:57:22.994464+00:00", "versions_seen": {"before": {"branch:to:before": "00000002.4638a2c3ae"}, "__input__": {}, "__start__": {"__start__": "00000001.4638a2c3ae"}}, "channel_values": {"tag": "answer", "waits_for": "answer", "branch:to:middle": null}, "channel_versions": {"tag": "00000002.4638a2c3ae", "kept": "00000003.4638a2c3ae", "__start__": "00000002.4638a2c3ae", "waits_for": "00000002.4638a2c3ae", "branch:to:before": "00000003.4638a2c3ae", "branch:to:middle": "00000003.4638a2c3ae"}, "updated_channels": ["branch:to:middle", "kept"]}	{"step": 1, "run_id": "66416a2c219220fa61638355bf1f", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:middle"], "recibo_last_step": 10007}
approval		1f206b46-f1e9-6eab-8001-1ad1c014425f	1f206b46-f195-6459-8000-ee7ec2e31410	\N	{"v": 4, "id": "1f206b46-f1e9-6eab-8001-1ad1c014425f", "ts": "2027-01-02T13:57:23.006410+00:00", "versions_seen": {"before": {"branch:to:before": "00000002.3c6a9cf8d3"}, "__input__": {}, "__start__": {"__start__": "00000001.3c6a9cf8d3"}}, "channel_values": {"tag": "approval", "waits_for": "approval", "branch:to:middle": null}, "channel_versions": {"tag": "00000002.3c6a9cf8d3", "kept": "00000003.3c6a9cf8d3", "__start__": "00000002.3c6a9cf8d3", "waits_for": "00000002.3c6a9cf8d3", "branch:to:before": "00000003.3c6a9cf8d3", "branch:to:middle": "00000003.3c6a9cf8d3"}, "updated_channels": ["branch:to:middle", "kept"]}	{"step": 1, "run_id": "66416a2c2481473bb7370027bb5b", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:middle"], "recibo_last_step": 10007}
child		1f206b46-f220-6ce6-8001-ab2efecd5f05	1f206b46-f1b3-6de0-8000-01ee7d78e7cb	\N	{"v": 4, "id": "1f206b46-f220-6ce6-8001-ab2efecd5f05", "ts": "2027-01-02T13:57:23.028894+00:00", "versions_seen": {"before": {"branch:to:before": "00000002.8c924b4a28"}, "__input__": {}, "__start__": {"__start__": "00000001.8c924b4a28"}}, "channel_values": {"tag": "child", "waits_for": "child", "branch:to:middle": null}, "channel_versions": {"tag": "00000002.8c924b4a28", "kept": "00000003.8c924b4a28", "__start__": "00000002.8c924b4a28", "waits_for": "00000002.8c924b4a28", "branch:to:before": "00000003.8c924b4a28", "branch:to:middle": "00000003.8c924b4a28"}, "updated_channels": ["branch:to:middle", "kept"]}	{"step": 1, "run_id": "66416a2c2788e235872477d77e56", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:middle"], "recibo_last_step": 10007}
doubt		1f206b46-f226-6887-bfff-7771c02dd194	\N	\N	{"v": 4, "id": "1f206b46-f226-6887-bfff-7771c02dd194", "ts": "2027-01-02T13:57:23.031249+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000001.f743878dda"}, "updated_channels": ["__start__"]}	{"step": -1, "run_id": "66416a2c2a4f63a3cb2c9fc5a60d", "source": "input", "parents": {}, "recibo_pending": ["__start__"], "recibo_last_step": 10007}
doubt		1f206b46-f227-67ee-8000-51ab5e3c210d	1f206b46-f226-6887-bfff-7771c02dd194	\N	{"v": 4, "id": "1f206b46-f227-67ee-8000-51ab5e3c210d", "ts": "2027-01-02T13:57:23.031644+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000001.f743878dda"}}, "channel_values": {"tag": "doubt", "waits_for": "doubt", "branch:to:before": null}, "channel_versions": {"tag": "00000002.f743878dda", "__start__": "00000002.f743878dda", "waits_for": "00000002.f743878dda", "branch:to:before": "00000002.f743878dda"}, "updated_channels": ["branch:to:before", "tag", "waits_for"]}	{"step": 0, "run_id": "66416a2c2a4f63a3cb2c9fc5a60d", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:before"], "recibo_last_step": 10007}
doubt		1f206b46-f27b-66e1-8001-d31ea81bd4ee	1f206b46-f227-67ee-8000-51ab5e3c210d	\N	{"v": 4, "id": "1f206b46-f27b-66e1-8001-d31ea81bd4ee", "ts": "2027-01-02T13:57:23.066012+00:00", "versions_seen": {"before": {"branch:to:before": "00000002.f743878dda"}, "__input__": {}, "__start__": {"__start__": "00000001.f743878dda"}}, "channel_values": {"tag": "doubt", "waits_for": "doubt", "branch:to:middle": null}, "channel_versions": {"tag": "00000002.f743878dda", "kept": "00000003.f743878dda", "__start__": "00000002.f743878dda", "waits_for": "00000002.f743878dda", "branch:to:before": "00000003.f743878dda", "branch:to:middle": "00000003.f743878dda"}, "updated_channels": ["branch:to:middle", "kept"]}	{"step": 1, "run_id": "66416a2c2a4f63a3cb2c9fc5a60d", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:middle"], "recibo_last_step": 10007}
finished		1f206b46-f2c8-6db0-8002-1b4a545de5b2	1f206b46-f1c3-62e1-8001-d95557ad4cc8	\N	{"v": 4, "id": "1f206b46-f2c8-6db0-8002-1b4a545de5b2", "ts": "2027-01-02T13:57:23.097727+00:00", "versions_seen": {"before": {"branch:to:before": "00000002.c181a7698b"}, "middle": {"branch:to:middle": "00000003.c181a7698b"}, "__input__": {}, "__start__": {"__start__": "00000001.c181a7698b"}}, "channel_values": {"tag": "finished", "waits_for": "nothing", "branch:to:after": null}, "channel_versions": {"log": "00000004.c181a7698b", "tag": "00000002.c181a7698b", "kept": "00000003.c181a7698b", "__start__": "00000002.c181a7698b", "waits_for": "00000002.c181a7698b", "branch:to:after": "00000004.c181a7698b", "branch:to:before": "00000003.c181a7698b", "branch:to:middle": "00000004.c181a7698b"}, "updated_channels": ["branch:to:after", "log"]}	{"step": 2, "run_id": "66416a2c106f6f043a88b4222825", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:after"], "recibo_last_step": 10007}
finished		1f206b46-f2f7-6db6-8003-f22407558136	1f206b46-f2c8-6db0-8002-1b4a545de5b2	\N	{"v": 4, "id": "1f206b46-f2f7-6db6-8003-f22407558136", "ts": "2027-01-02T13:57:23.116981+00:00", "versions_seen": {"after": {"branch:to:after": "00000004.c181a7698b"}, "before": {"branch:to:before": "00000002.c181a7698b"}, "middle": {"branch:to:middle": "00000003.c181a7698b"}, "__input__": {}, "__start__": {"__start__": "00000001.c181a7698b"}}, "channel_values": {"tag": "finished", "waits_for": "nothing"}, "channel_versions": {"log": "00000005.c181a7698b", "tag": "00000002.c181a7698b", "kept": "00000003.c181a7698b", "__start__": "00000002.c181a7698b", "waits_for": "00000002.c181a7698b", "branch:to:after": "00000005.c181a7698b", "branch:to:before": "00000003.c181a7698b", "branch:to:middle": "00000004.c181a7698b"}, "updated_channels": ["log"]}	{"step": 3, "run_id": "66416a2c106f6f043a88b4222825", "source": "loop", "parents": {}, "recibo_pending": [], "recibo_last_step": 10007}
66416a2c489ea27fbff4cfc406b2		1f206b46-f307-6611-bfff-9943285cdfa5	\N	\N	{"v": 4, "id": "1f206b46-f307-6611-bfff-9943285cdfa5", "ts": "2027-01-02T13:57:23.123346+00:00", "versions_seen": {"__input__": {}}, "channel_values": {}, "channel_versions": {"__start__": "00000001.441bf535b2"}, "updated_channels": ["__start__"]}	{"step": -1, "run_id": "66416a2c489ea27fbff4cfc406b2", "source": "input", "parents": {}, "recibo_pending": ["__start__"], "recibo_last_step": 10007}
66416a2c489ea27fbff4cfc406b2		1f206b46-f308-66ca-8000-6e0c25e02f7a	1f206b46-f307-6611-bfff-9943285cdfa5	\N	{"v": 4, "id": "1f206b46-f308-66ca-8000-6e0c25e02f7a", "ts": "2027-01-02T13:57:23.123774+00:00", "versions_seen": {"__input__": {}, "__start__": {"__start__": "00000001.441bf535b2"}}, "channel_values": {"tag": "child/child", "waits_for": "signal", "branch:to:before": null}, "channel_versions": {"tag": "00000002.441bf535b2", "__start__": "00000002.441bf535b2", "waits_for": "00000002.441bf535b2", "branch:to:before": "00000002.441bf535b2"}, "updated_channels": ["branch:to:before", "tag", "waits_for"]}	{"step": 0, "run_id": "66416a2c489ea27fbff4cfc406b2", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:before"], "recibo_last_step": 10007}
66416a2c489ea27fbff4cfc406b2		1f206b46-f31a-6b7c-8001-8980ba3b65aa	1f206b46-f308-66ca-8000-6e0c25e02f7a	\N	{"v": 4, "id": "1f206b46-f31a-6b7c-8001-8980ba3b65aa", "ts": "2027-01-02T13:57:23.131260+00:00", "versions_seen": {"before": {"branch:to:before": "00000002.441bf535b2"}, "__input__": {}, "__start__": {"__start__": "00000001.441bf535b2"}}, "channel_values": {"tag": "child/child", "waits_for": "signal", "branch:to:middle": null}, "channel_versions": {"tag": "00000002.441bf535b2", "kept": "00000003.441bf535b2", "__start__": "00000002.441bf535b2", "waits_for": "00000002.441bf535b2", "branch:to:before": "00000003.441bf535b2", "branch:to:middle": "00000003.441bf535b2"}, "updated_channels": ["branch:to:middle", "kept"]}	{"step": 1, "run_id": "66416a2c489ea27fbff4cfc406b2", "source": "loop", "parents": {}, "recibo_pending": ["branch:to:middle"], "recibo_last_step": 10007}
\.


--
-- Data for Name: store; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.store (prefix, key, value, created_at, updated_at, expires_at, ttl_minutes) FROM stdin;
\.


--
-- Data for Name: store_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.store_migrations (v) FROM stdin;
0
1
2
3
\.


--
-- Data for Name: breakers; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.breakers (name, failures, failed_at) FROM stdin;
\.


--
-- Data for Name: business_keys; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.business_keys (effect, key, holder, undone) FROM stdin;
pay	8307f9700612d9f7cab236973f6ff37618c2d31b	66416a2c106f6f043a88b4222825-da6e21e7f7df51e3d57b	f
pay	e59f3fdc950bf6501475717420d0304febba3e5e	66416a2c1a7d7b9e1fbad4d664c6-2e5dc2c1923d2ba3d784	f
pay	ccb5f854f3dd541a172a011a6c6a53aae36bb7b2	66416a2c1d5b485b5d8e48196364-d25b95f8f9ed535ac588	f
pay	aa1e44ac4a80846de2e6f8ec48dc5081934d5707	66416a2c219220fa61638355bf1f-e32a2d4156dcdc711e0c	f
pay	5c308ecd1802c51aeabc52fbb2c0173c0f674875	66416a2c2481473bb7370027bb5b-82486096e319bce1e63d	f
pay	a5685ba6d0d56c52752faba6dfa9845b37345ecc	66416a2c2788e235872477d77e56-8f58ef95a732f67a3f9d	f
pay	7e2f364a56540482ca89d5564b88e0135572a0c5	66416a2c2a4f63a3cb2c9fc5a60d-969a72b3b2b333bbfd0a	f
pay	2e39f5565d1b924e67d3038fa28e69263fd245f6	66416a2c489ea27fbff4cfc406b2-4235ae8c3c04a128f22a	f
\.


--
-- Data for Name: calls; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.calls (id, number, name, step, task, done, version, receipt, state, hold, worker, alert, due_at, queued_at, lined_at, priority, share, rank, undo, "position", opened_at, settled_at, input, requested, output, packed) FROM stdin;
66416a2c106f6f043a88b4222825-a47e918d460fc6217886	3	work	1f206b46-f0f5-6efa-8000-c8ecbe9feee0	76a1ed21-5eee-6b93-35c5-26280dbee74a	f	2	{"id":"66416a2c106f6f043a88b4222825-a47e918d460fc6217886","kind":"delegation","name":"work","conversation_id":"finished","traceparent":"00-999f081b88b0c6b1b8b21248bd3b51ee-918d460fc6217886-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"before","schema":"9ab3a1d61deaa123c4f8","state":"completed","attempts":[{"token":"4a5862c6a89bbf4bc1847692","worker":"work/75ce9bf8d6ce7eed771e2590","started":1798898242.943251,"deadline":1798898302.943251,"lookup":false,"ended":1798898242.977107,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	1	2027-01-02 13:57:22.916523+00	2027-01-02 13:57:22.978724+00	\\x7b22746167223a2266696e6973686564222c2276616c7565223a6e756c6c7d	\N	\\x7b22746167223a2266696e6973686564222c2276616c7565223a6e756c6c2c2273657269616c223a317d	\N
66416a2c1a7d7b9e1fbad4d664c6-3a3eebda1c49700867e3	3	work	1f206b46-f13f-6057-8000-f97926e0579d	028f4aca-e0ad-cc2d-89d3-a79b8c3783cc	f	2	{"id":"66416a2c1a7d7b9e1fbad4d664c6-3a3eebda1c49700867e3","kind":"delegation","name":"work","conversation_id":"cancelled","traceparent":"00-0b9d92489919934a9272144a30a32a55-ebda1c49700867e3-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"before","schema":"9ab3a1d61deaa123c4f8","state":"completed","attempts":[{"token":"ca755127f45ab21a22e50179","worker":"work/75ce9bf8d6ce7eed771e2590","started":1798898242.965968,"deadline":1798898302.965968,"lookup":false,"ended":1798898242.9824672,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	2	2027-01-02 13:57:22.937696+00	2027-01-02 13:57:22.985845+00	\\x7b22746167223a2263616e63656c6c6564222c2276616c7565223a6e756c6c7d	\N	\\x7b22746167223a2263616e63656c6c6564222c2276616c7565223a6e756c6c2c2273657269616c223a327d	\N
66416a2c1d5b485b5d8e48196364-2ddf9be4c735c0b95a97	3	work	1f206b46-f159-60e1-8000-078574e1960c	d6607186-7931-a056-b6e5-509ad4729e2c	f	2	{"id":"66416a2c1d5b485b5d8e48196364-2ddf9be4c735c0b95a97","kind":"delegation","name":"work","conversation_id":"signal","traceparent":"00-fe702f709fd40b3b5045370d4781be5c-9be4c735c0b95a97-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"before","schema":"9ab3a1d61deaa123c4f8","state":"completed","attempts":[{"token":"05f3f53a5a9421e4429ee5c2","worker":"work/75ce9bf8d6ce7eed771e2590","started":1798898242.965996,"deadline":1798898302.965996,"lookup":false,"ended":1798898242.9824672,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	3	2027-01-02 13:57:22.948222+00	2027-01-02 13:57:22.985845+00	\\x7b22746167223a227369676e616c222c2276616c7565223a6e756c6c7d	\N	\\x7b22746167223a227369676e616c222c2276616c7565223a6e756c6c2c2273657269616c223a337d	\N
66416a2c219220fa61638355bf1f-c8f195abb40d9616a82b	3	work	1f206b46-f180-6bb7-8000-9936d18ed711	bec227c7-9def-eec9-76d3-ff39b47a2590	f	2	{"id":"66416a2c219220fa61638355bf1f-c8f195abb40d9616a82b","kind":"delegation","name":"work","conversation_id":"answer","traceparent":"00-bab84f69e89ad0c0779a31d41be2cff8-95abb40d9616a82b-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"before","schema":"9ab3a1d61deaa123c4f8","state":"completed","attempts":[{"token":"b505b974bd097b4bb582e579","worker":"work/75ce9bf8d6ce7eed771e2590","started":1798898242.977121,"deadline":1798898302.977121,"lookup":false,"ended":1798898242.9854248,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	4	2027-01-02 13:57:22.964392+00	2027-01-02 13:57:22.98883+00	\\x7b22746167223a22616e73776572222c2276616c7565223a6e756c6c7d	\N	\\x7b22746167223a22616e73776572222c2276616c7565223a6e756c6c2c2273657269616c223a347d	\N
66416a2c2481473bb7370027bb5b-77a0d9c6131e32bf7c69	3	work	1f206b46-f195-6459-8000-ee7ec2e31410	e9128083-c3f6-e81f-5291-8556ad8174b0	f	2	{"id":"66416a2c2481473bb7370027bb5b-77a0d9c6131e32bf7c69","kind":"delegation","name":"work","conversation_id":"approval","traceparent":"00-e884045fbe18ff5a89522311f0c1cc72-d9c6131e32bf7c69-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"before","schema":"9ab3a1d61deaa123c4f8","state":"completed","attempts":[{"token":"8d329f905b4148ab2aaf8308","worker":"work/75ce9bf8d6ce7eed771e2590","started":1798898242.985366,"deadline":1798898302.985366,"lookup":false,"ended":1798898242.9923892,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	5	2027-01-02 13:57:22.972654+00	2027-01-02 13:57:22.993926+00	\\x7b22746167223a22617070726f76616c222c2276616c7565223a6e756c6c7d	\N	\\x7b22746167223a22617070726f76616c222c2276616c7565223a6e756c6c2c2273657269616c223a357d	\N
66416a2c2788e235872477d77e56-c1d4637b91797683b981	3	work	1f206b46-f1b3-6de0-8000-01ee7d78e7cb	9cec9b10-967d-175c-e717-eacc4f40bed8	f	2	{"id":"66416a2c2788e235872477d77e56-c1d4637b91797683b981","kind":"delegation","name":"work","conversation_id":"child","traceparent":"00-248a04b041c7908dddb6aba893112135-637b91797683b981-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"before","schema":"9ab3a1d61deaa123c4f8","state":"completed","attempts":[{"token":"3d60516df3c8f31028d5919c","worker":"work/75ce9bf8d6ce7eed771e2590","started":1798898242.998769,"deadline":1798898302.998769,"lookup":false,"ended":1798898243.0078173,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	10	2027-01-02 13:57:22.991092+00	2027-01-02 13:57:23.008714+00	\\x7b22746167223a226368696c64222c2276616c7565223a6e756c6c7d	\N	\\x7b22746167223a226368696c64222c2276616c7565223a6e756c6c2c2273657269616c223a367d	\N
66416a2c1d5b485b5d8e48196364-6b3b288a8122b5c9e0af	6	number	1f206b46-f1c5-6d99-8001-538bb4a5aafa	fcec1ce6-092f-0e5c-af8d-2f6e1c9712a9	f	0	{"id":"66416a2c1d5b485b5d8e48196364-6b3b288a8122b5c9e0af","kind":"record","name":"number","conversation_id":"signal","traceparent":"00-fe702f709fd40b3b5045370d4781be5c-288a8122b5c9e0af-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","state":"completed","attempts":[],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	8	2027-01-02 13:57:22.994395+00	2027-01-02 13:57:22.994395+00	\\x6e756c6c	\N	\\x31303030303030303030303030303030303030303030303030303030303030	\\xc72c0193a86275696c74696e73a3696e7492bb30786339663263396364303436373465646561343030303030303010
66416a2c1a7d7b9e1fbad4d664c6-2ba1fc165543eff89fed	6	number	1f206b46-f1c5-6710-8001-7684b10ddf26	e4f81d82-4999-1730-e608-21c43a78779b	f	0	{"id":"66416a2c1a7d7b9e1fbad4d664c6-2ba1fc165543eff89fed","kind":"record","name":"number","conversation_id":"cancelled","traceparent":"00-0b9d92489919934a9272144a30a32a55-fc165543eff89fed-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","state":"completed","attempts":[],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	7	2027-01-02 13:57:22.994395+00	2027-01-02 13:57:22.994395+00	\\x6e756c6c	\N	\\x31303030303030303030303030303030303030303030303030303030303030	\\xc72c0193a86275696c74696e73a3696e7492bb30786339663263396364303436373465646561343030303030303010
66416a2c106f6f043a88b4222825-46c5954a91dba493652c	6	number	1f206b46-f1c3-62e1-8001-d95557ad4cc8	1d3fd7e7-5112-13dc-397e-de7d8d598e72	f	0	{"id":"66416a2c106f6f043a88b4222825-46c5954a91dba493652c","kind":"record","name":"number","conversation_id":"finished","traceparent":"00-999f081b88b0c6b1b8b21248bd3b51ee-954a91dba493652c-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","state":"completed","attempts":[],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	6	2027-01-02 13:57:22.994395+00	2027-01-02 13:57:22.994395+00	\\x6e756c6c	\N	\\x31303030303030303030303030303030303030303030303030303030303030	\\xc72c0193a86275696c74696e73a3696e7492bb30786339663263396364303436373465646561343030303030303010
66416a2c219220fa61638355bf1f-cf359a6967310e0f17fc	6	number	1f206b46-f1cc-6ba9-8001-9a322e8d4fb3	5874d96f-7093-46f0-9af7-3badde49a392	f	0	{"id":"66416a2c219220fa61638355bf1f-cf359a6967310e0f17fc","kind":"record","name":"number","conversation_id":"answer","traceparent":"00-bab84f69e89ad0c0779a31d41be2cff8-9a6967310e0f17fc-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","state":"completed","attempts":[],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	9	2027-01-02 13:57:22.99756+00	2027-01-02 13:57:22.99756+00	\\x6e756c6c	\N	\\x31303030303030303030303030303030303030303030303030303030303030	\\xc72c0193a86275696c74696e73a3696e7492bb30786339663263396364303436373465646561343030303030303010
66416a2c2481473bb7370027bb5b-fcb6dba1912e63af4fae	6	number	1f206b46-f1e9-6eab-8001-1ad1c014425f	b7db6c4d-f8f1-f8f1-81f1-9c3bcd6e75d6	f	0	{"id":"66416a2c2481473bb7370027bb5b-fcb6dba1912e63af4fae","kind":"record","name":"number","conversation_id":"approval","traceparent":"00-e884045fbe18ff5a89522311f0c1cc72-dba1912e63af4fae-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","state":"completed","attempts":[],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	11	2027-01-02 13:57:23.033083+00	2027-01-02 13:57:23.033083+00	\\x6e756c6c	\N	\\x31303030303030303030303030303030303030303030303030303030303030	\\xc72c0193a86275696c74696e73a3696e7492bb30786339663263396364303436373465646561343030303030303010
66416a2c2a4f63a3cb2c9fc5a60d-5a2cb67ec68920d28a81	3	work	1f206b46-f227-67ee-8000-51ab5e3c210d	45198f92-5be8-b8a0-a332-230f6f166852	f	2	{"id":"66416a2c2a4f63a3cb2c9fc5a60d-5a2cb67ec68920d28a81","kind":"delegation","name":"work","conversation_id":"doubt","traceparent":"00-dc91f781e26ee2f9c06d783571a0cf45-b67ec68920d28a81-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"before","schema":"9ab3a1d61deaa123c4f8","state":"completed","attempts":[{"token":"44af84e1152ea5f2c927bb50","worker":"work/75ce9bf8d6ce7eed771e2590","started":1798898243.044057,"deadline":1798898303.044057,"lookup":false,"ended":1798898243.05029,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	13	2027-01-02 13:57:23.035478+00	2027-01-02 13:57:23.056168+00	\\x7b22746167223a22646f756274222c2276616c7565223a6e756c6c7d	\N	\\x7b22746167223a22646f756274222c2276616c7565223a6e756c6c2c2273657269616c223a377d	\N
66416a2c106f6f043a88b4222825-da6e21e7f7df51e3d57b	8	pay	1f206b46-f1c3-62e1-8001-d95557ad4cc8	1d3fd7e7-5112-13dc-397e-de7d8d598e72	f	3	{"id":"66416a2c106f6f043a88b4222825-da6e21e7f7df51e3d57b","kind":"effect","name":"pay","conversation_id":"finished","traceparent":"00-999f081b88b0c6b1b8b21248bd3b51ee-21e7f7df51e3d57b-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"9ab3a1d61deaa123c4f8","key":"8307f9700612d9f7cab236973f6ff37618c2d31b","input_digest":"70d54de1f4fd0744472cd2d9b5080b7d5893d4d1","state":"completed","attempts":[{"token":"906c5bd985fe9c5b7a6c174f","worker":"pay/aa7829e684b194591296f50d","started":1798898243.07215,"deadline":1798898303.07215,"lookup":false,"ended":1798898243.089296,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0,"undo":{"name":"pay-again","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":86400.0,"roles":[]},"output_schema":"9ab3a1d61deaa123c4f8","takes":"input","input_schema":"1295f3d4e720068505b8"}}	completed	\N	\N	f	\N	\N	\N	0	\N	0	t	15	2027-01-02 13:57:23.033083+00	2027-01-02 13:57:23.095062+00	\\x7b22746167223a2266696e69736865642f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030307d	\N	\\x7b22746167223a2266696e69736865642f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030302c2273657269616c223a387d	\N
66416a2c2788e235872477d77e56-6597ac85f68ffa16e2e7	6	number	1f206b46-f220-6ce6-8001-ab2efecd5f05	e642e893-cfa7-30a7-e286-80caeab19457	f	0	{"id":"66416a2c2788e235872477d77e56-6597ac85f68ffa16e2e7","kind":"record","name":"number","conversation_id":"child","traceparent":"00-248a04b041c7908dddb6aba893112135-ac85f68ffa16e2e7-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","state":"completed","attempts":[],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	12	2027-01-02 13:57:23.035478+00	2027-01-02 13:57:23.035478+00	\\x6e756c6c	\N	\\x31303030303030303030303030303030303030303030303030303030303030	\\xc72c0193a86275696c74696e73a3696e7492bb30786339663263396364303436373465646561343030303030303010
66416a2c2a4f63a3cb2c9fc5a60d-38b4ba139093201ed12e	6	number	1f206b46-f27b-66e1-8001-d31ea81bd4ee	ee0a3554-df49-bb06-deee-148da659ccc8	f	0	{"id":"66416a2c2a4f63a3cb2c9fc5a60d-38b4ba139093201ed12e","kind":"record","name":"number","conversation_id":"doubt","traceparent":"00-dc91f781e26ee2f9c06d783571a0cf45-ba139093201ed12e-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","state":"completed","attempts":[],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	14	2027-01-02 13:57:23.068158+00	2027-01-02 13:57:23.068158+00	\\x6e756c6c	\N	\\x31303030303030303030303030303030303030303030303030303030303030	\\xc72c0193a86275696c74696e73a3696e7492bb30786339663263396364303436373465646561343030303030303010
66416a2c1d5b485b5d8e48196364-d25b95f8f9ed535ac588	8	pay	1f206b46-f1c5-6d99-8001-538bb4a5aafa	fcec1ce6-092f-0e5c-af8d-2f6e1c9712a9	f	3	{"id":"66416a2c1d5b485b5d8e48196364-d25b95f8f9ed535ac588","kind":"effect","name":"pay","conversation_id":"signal","traceparent":"00-fe702f709fd40b3b5045370d4781be5c-95f8f9ed535ac588-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"9ab3a1d61deaa123c4f8","key":"ccb5f854f3dd541a172a011a6c6a53aae36bb7b2","input_digest":"ccf0a4f5e4d7158b130622645ffef4e4363f235a","state":"completed","attempts":[{"token":"041765e9bd8d7116e4c9d4c9","worker":"pay/aa7829e684b194591296f50d","started":1798898243.072182,"deadline":1798898303.072182,"lookup":false,"ended":1798898243.0930781,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0,"undo":{"name":"pay-again","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":86400.0,"roles":[]},"output_schema":"9ab3a1d61deaa123c4f8","takes":"input","input_schema":"1295f3d4e720068505b8"}}	completed	\N	\N	f	\N	\N	\N	0	\N	0	t	17	2027-01-02 13:57:23.035478+00	2027-01-02 13:57:23.098548+00	\\x7b22746167223a227369676e616c2f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030307d	\N	\\x7b22746167223a227369676e616c2f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030302c2273657269616c223a31307d	\N
66416a2c219220fa61638355bf1f-e32a2d4156dcdc711e0c	8	pay	1f206b46-f1cc-6ba9-8001-9a322e8d4fb3	5874d96f-7093-46f0-9af7-3badde49a392	f	3	{"id":"66416a2c219220fa61638355bf1f-e32a2d4156dcdc711e0c","kind":"effect","name":"pay","conversation_id":"answer","traceparent":"00-bab84f69e89ad0c0779a31d41be2cff8-2d4156dcdc711e0c-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"9ab3a1d61deaa123c4f8","key":"aa1e44ac4a80846de2e6f8ec48dc5081934d5707","input_digest":"b6cecb6f3617050cb4f2213175ecfac12385e8d3","state":"completed","attempts":[{"token":"343a0aa95ed1f4f39d817d60","worker":"pay/aa7829e684b194591296f50d","started":1798898243.072186,"deadline":1798898303.072186,"lookup":false,"ended":1798898243.0930781,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0,"undo":{"name":"pay-again","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":86400.0,"roles":[]},"output_schema":"9ab3a1d61deaa123c4f8","takes":"input","input_schema":"1295f3d4e720068505b8"}}	completed	\N	\N	f	\N	\N	\N	0	\N	0	t	19	2027-01-02 13:57:23.035478+00	2027-01-02 13:57:23.098548+00	\\x7b22746167223a22616e737765722f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030307d	\N	\\x7b22746167223a22616e737765722f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030302c2273657269616c223a31327d	\N
66416a2c2a4f63a3cb2c9fc5a60d-969a72b3b2b333bbfd0a	8	pay	1f206b46-f27b-66e1-8001-d31ea81bd4ee	ee0a3554-df49-bb06-deee-148da659ccc8	f	3	{"id":"66416a2c2a4f63a3cb2c9fc5a60d-969a72b3b2b333bbfd0a","kind":"effect","name":"pay","conversation_id":"doubt","traceparent":"00-dc91f781e26ee2f9c06d783571a0cf45-72b3b2b333bbfd0a-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"9ab3a1d61deaa123c4f8","key":"7e2f364a56540482ca89d5564b88e0135572a0c5","input_digest":"fa0d1f426512a8dcb3506b46354e8c6c7002feee","state":"completed","attempts":[{"token":"d906c468415ffe3ebc13dd70","worker":"pay/aa7829e684b194591296f50d","started":1798898243.094625,"deadline":1798898303.094625,"lookup":false,"ended":1798898243.1013553,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0,"undo":{"name":"pay-again","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":86400.0,"roles":[]},"output_schema":"9ab3a1d61deaa123c4f8","takes":"input","input_schema":"1295f3d4e720068505b8"}}	completed	\N	\N	f	\N	\N	\N	0	\N	0	t	21	2027-01-02 13:57:23.070259+00	2027-01-02 13:57:23.102952+00	\\x7b22746167223a22646f7562742f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030307d	\N	\\x7b22746167223a22646f7562742f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030302c2273657269616c223a31347d	\N
66416a2c106f6f043a88b4222825-5d3df78ff25564e37032	11	pay	1f206b46-f2c8-6db0-8002-1b4a545de5b2	5333db99-df33-0df8-3709-9f6d1bde3801	f	2	{"id":"66416a2c106f6f043a88b4222825-5d3df78ff25564e37032","kind":"effect","name":"pay","conversation_id":"finished","traceparent":"00-999f081b88b0c6b1b8b21248bd3b51ee-f78ff25564e37032-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"after","schema":"9ab3a1d61deaa123c4f8","state":"completed","attempts":[{"token":"1b02189fbce7010772c1405a","worker":"pay/aa7829e684b194591296f50d","started":1798898243.106833,"deadline":1798898303.106833,"lookup":false,"ended":1798898243.1121602,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	22	2027-01-02 13:57:23.099859+00	2027-01-02 13:57:23.114174+00	\\x7b22746167223a2266696e69736865642f6c617374222c2276616c7565223a6e756c6c7d	\N	\\x7b22746167223a2266696e69736865642f6c617374222c2276616c7565223a6e756c6c2c2273657269616c223a31357d	\N
66416a2c1a7d7b9e1fbad4d664c6-2e5dc2c1923d2ba3d784	8	pay	1f206b46-f1c5-6710-8001-7684b10ddf26	e4f81d82-4999-1730-e608-21c43a78779b	f	3	{"id":"66416a2c1a7d7b9e1fbad4d664c6-2e5dc2c1923d2ba3d784","kind":"effect","name":"pay","conversation_id":"cancelled","traceparent":"00-0b9d92489919934a9272144a30a32a55-c2c1923d2ba3d784-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"9ab3a1d61deaa123c4f8","key":"e59f3fdc950bf6501475717420d0304febba3e5e","input_digest":"9a569d28ce59e8a1ea73eee25f1a5b6aeac8e985","state":"completed","attempts":[{"token":"86938247cd3b292da8625e4c","worker":"pay/aa7829e684b194591296f50d","started":1798898243.072175,"deadline":1798898303.072175,"lookup":false,"ended":1798898243.0930781,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0,"undo":{"name":"pay-again","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":86400.0,"roles":[]},"output_schema":"9ab3a1d61deaa123c4f8","takes":"input","input_schema":"1295f3d4e720068505b8"}}	completed	\N	\N	f	\N	\N	\N	0	\N	0	t	16	2027-01-02 13:57:23.033083+00	2027-01-02 13:57:23.098548+00	\\x7b22746167223a2263616e63656c6c65642f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030307d	\N	\\x7b22746167223a2263616e63656c6c65642f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030302c2273657269616c223a397d	\N
66416a2c2481473bb7370027bb5b-82486096e319bce1e63d	8	pay	1f206b46-f1e9-6eab-8001-1ad1c014425f	b7db6c4d-f8f1-f8f1-81f1-9c3bcd6e75d6	f	3	{"id":"66416a2c2481473bb7370027bb5b-82486096e319bce1e63d","kind":"effect","name":"pay","conversation_id":"approval","traceparent":"00-e884045fbe18ff5a89522311f0c1cc72-6096e319bce1e63d-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"9ab3a1d61deaa123c4f8","key":"5c308ecd1802c51aeabc52fbb2c0173c0f674875","input_digest":"847ad1397ccc3a2ec9a1683922c83fc2659385e8","state":"completed","attempts":[{"token":"3d6d1593e58544279aedf5ee","worker":"pay/aa7829e684b194591296f50d","started":1798898243.07219,"deadline":1798898303.07219,"lookup":false,"ended":1798898243.0930781,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0,"undo":{"name":"pay-again","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":86400.0,"roles":[]},"output_schema":"9ab3a1d61deaa123c4f8","takes":"input","input_schema":"1295f3d4e720068505b8"}}	completed	\N	\N	f	\N	\N	\N	0	\N	0	t	18	2027-01-02 13:57:23.038659+00	2027-01-02 13:57:23.098548+00	\\x7b22746167223a22617070726f76616c2f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030307d	\N	\\x7b22746167223a22617070726f76616c2f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030302c2273657269616c223a31317d	\N
66416a2c2788e235872477d77e56-8f58ef95a732f67a3f9d	8	pay	1f206b46-f220-6ce6-8001-ab2efecd5f05	e642e893-cfa7-30a7-e286-80caeab19457	f	3	{"id":"66416a2c2788e235872477d77e56-8f58ef95a732f67a3f9d","kind":"effect","name":"pay","conversation_id":"child","traceparent":"00-248a04b041c7908dddb6aba893112135-ef95a732f67a3f9d-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"9ab3a1d61deaa123c4f8","key":"a5685ba6d0d56c52752faba6dfa9845b37345ecc","input_digest":"d801229c3317bc0ba180c91cff2b751ee21a2aaf","state":"completed","attempts":[{"token":"31d89766435ebd32c827a367","worker":"pay/aa7829e684b194591296f50d","started":1798898243.072195,"deadline":1798898303.072195,"lookup":false,"ended":1798898243.0930781,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0,"undo":{"name":"pay-again","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":86400.0,"roles":[]},"output_schema":"9ab3a1d61deaa123c4f8","takes":"input","input_schema":"1295f3d4e720068505b8"}}	completed	\N	\N	f	\N	\N	\N	0	\N	0	t	20	2027-01-02 13:57:23.04042+00	2027-01-02 13:57:23.098548+00	\\x7b22746167223a226368696c642f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030307d	\N	\\x7b22746167223a226368696c642f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030302c2273657269616c223a31337d	\N
66416a2c219220fa61638355bf1f-98978f441ea13c18d8aa	11	interrupt	1f206b46-f1cc-6ba9-8001-9a322e8d4fb3	5874d96f-7093-46f0-9af7-3badde49a392	f	0	{"id":"66416a2c219220fa61638355bf1f-98978f441ea13c18d8aa","kind":"question","name":"interrupt","conversation_id":"answer","traceparent":"00-bab84f69e89ad0c0779a31d41be2cff8-8f441ea13c18d8aa-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":["operator"]},"node":"middle","state":"pending","hold":"answer","attempts":[],"has_lookup":false,"lookups":0}	pending	answer	\N	f	\N	\N	\N	0	\N	0	f	\N	2027-01-02 13:57:23.105106+00	\N	\\x22476f206f6e3f22	\N	\N	\N
66416a2c1a7d7b9e1fbad4d664c6-91e888259cdc2303ba7f	11	go	1f206b46-f1c5-6710-8001-7684b10ddf26	e4f81d82-4999-1730-e608-21c43a78779b	f	1	{"id":"66416a2c1a7d7b9e1fbad4d664c6-91e888259cdc2303ba7f","kind":"signal","name":"go","conversation_id":"cancelled","traceparent":"00-0b9d92489919934a9272144a30a32a55-88259cdc2303ba7f-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"aa38fb0865c7d667f9e3","state":"pending","hold":"signal","attempts":[],"has_lookup":false,"lookups":0}	pending	signal	\N	f	\N	\N	\N	0	\N	0	f	\N	2027-01-02 13:57:23.103348+00	\N	\\x6e756c6c	\N	\N	\N
66416a2c1d5b485b5d8e48196364-8bb59c80b257395d8505	11	go	1f206b46-f1c5-6d99-8001-538bb4a5aafa	fcec1ce6-092f-0e5c-af8d-2f6e1c9712a9	f	1	{"id":"66416a2c1d5b485b5d8e48196364-8bb59c80b257395d8505","kind":"signal","name":"go","conversation_id":"signal","traceparent":"00-fe702f709fd40b3b5045370d4781be5c-9c80b257395d8505-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"aa38fb0865c7d667f9e3","state":"pending","hold":"signal","attempts":[],"has_lookup":false,"lookups":0}	pending	signal	\N	f	\N	\N	\N	0	\N	0	f	\N	2027-01-02 13:57:23.103348+00	\N	\\x6e756c6c	\N	\N	\N
66416a2c2788e235872477d77e56-45e9e7c832f7fc25f829	11	stored	1f206b46-f220-6ce6-8001-ab2efecd5f05	e642e893-cfa7-30a7-e286-80caeab19457	f	1	{"id":"66416a2c2788e235872477d77e56-45e9e7c832f7fc25f829","kind":"child","name":"stored","conversation_id":"child","traceparent":"00-248a04b041c7908dddb6aba893112135-e7c832f7fc25f829-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","state":"running","hold":"child","attempts":[],"has_lookup":false,"lookups":0,"child":"66416a2c489ea27fbff4cfc406b2"}	running	child	\N	f	\N	\N	\N	0	\N	0	f	\N	2027-01-02 13:57:23.103348+00	\N	\\x7b22746167223a226368696c642f6368696c64222c2277616974735f666f72223a227369676e616c227d	\N	\N	\N
66416a2c2a4f63a3cb2c9fc5a60d-3d863528ba12278df372	11	pay	1f206b46-f27b-66e1-8001-d31ea81bd4ee	ee0a3554-df49-bb06-deee-148da659ccc8	f	2	{"id":"66416a2c2a4f63a3cb2c9fc5a60d-3d863528ba12278df372","kind":"effect","name":"pay","conversation_id":"doubt","traceparent":"00-dc91f781e26ee2f9c06d783571a0cf45-3528ba12278df372-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"9ab3a1d61deaa123c4f8","state":"in_doubt","attempts":[{"token":"9e773562e5f72fa0a900da44","worker":"pay/aa7829e684b194591296f50d","started":1798898243.111221,"deadline":1798898303.111221,"lookup":false,"ended":1798898243.120322,"outcome":"unknown","category":"handler_error","message":"RuntimeError: scripted","spent":true,"final":false}],"has_lookup":false,"lookups":0}	in_doubt	\N	\N	f	\N	\N	\N	0	\N	0	f	\N	2027-01-02 13:57:23.106125+00	\N	\\x7b22746167223a22646f7562742f646f7562746564222c2276616c7565223a6e756c6c7d	\N	\N	\N
66416a2c489ea27fbff4cfc406b2-7e2cbd4ec70379117248	3	work	1f206b46-f308-66ca-8000-6e0c25e02f7a	044290ae-4354-dbd8-9edb-346c4d5ecc1b	f	2	{"id":"66416a2c489ea27fbff4cfc406b2-7e2cbd4ec70379117248","kind":"delegation","name":"work","conversation_id":"66416a2c489ea27fbff4cfc406b2","traceparent":"00-248a04b041c7908dddb6aba893112135-bd4ec70379117248-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"before","schema":"9ab3a1d61deaa123c4f8","state":"completed","attempts":[{"token":"099d342d3d5a0fa867f54ed9","worker":"work/75ce9bf8d6ce7eed771e2590","started":1798898243.126642,"deadline":1798898303.126642,"lookup":false,"ended":1798898243.1289885,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	23	2027-01-02 13:57:23.124649+00	2027-01-02 13:57:23.129723+00	\\x7b22746167223a226368696c642f6368696c64222c2276616c7565223a6e756c6c7d	\N	\\x7b22746167223a226368696c642f6368696c64222c2276616c7565223a6e756c6c2c2273657269616c223a31377d	\N
66416a2c2481473bb7370027bb5b-26b2bb832f7170185e75	11	pay-approved	1f206b46-f1e9-6eab-8001-1ad1c014425f	b7db6c4d-f8f1-f8f1-81f1-9c3bcd6e75d6	f	1	{"id":"66416a2c2481473bb7370027bb5b-26b2bb832f7170185e75","kind":"effect","name":"pay-approved","conversation_id":"approval","traceparent":"00-e884045fbe18ff5a89522311f0c1cc72-bb832f7170185e75-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":["officer"],"expires":315360000.0,"rule":{"count":2,"excludes_requester":true,"editable":[],"escalate_to":[]}},"node":"middle","schema":"9ab3a1d61deaa123c4f8","input_digest":"686f3bc82513a1a22dfe2969555386330dce08de","state":"pending","hold":"approval","attempts":[],"has_lookup":false,"lookups":0,"ballot":{"exempt":false,"votes":[{"by":{"name":"ana","roles":["officer"]},"at":1798898243.167157,"approved":true,"input_digest":"686f3bc82513a1a22dfe2969555386330dce08de","used":false,"escalated":false}],"revision":0,"edited":[],"escalated":false}}	pending	approval	\N	f	2036-12-30 13:57:23.103348+00	\N	\N	0	\N	0	f	\N	2027-01-02 13:57:23.103348+00	\N	\\x7b22746167223a22617070726f76616c222c2276616c7565223a6e756c6c7d	\N	\N	\N
66416a2c489ea27fbff4cfc406b2-7deddce7b1b95a5c1e7f	6	number	1f206b46-f31a-6b7c-8001-8980ba3b65aa	c595a283-6ff7-fe6f-889d-6f1eb019937a	f	0	{"id":"66416a2c489ea27fbff4cfc406b2-7deddce7b1b95a5c1e7f","kind":"record","name":"number","conversation_id":"66416a2c489ea27fbff4cfc406b2","traceparent":"00-248a04b041c7908dddb6aba893112135-dce7b1b95a5c1e7f-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","state":"completed","attempts":[],"has_lookup":false,"lookups":0}	completed	\N	\N	f	\N	\N	\N	0	\N	0	f	24	2027-01-02 13:57:23.132211+00	2027-01-02 13:57:23.132211+00	\\x6e756c6c	\N	\\x31303030303030303030303030303030303030303030303030303030303030	\\xc72c0193a86275696c74696e73a3696e7492bb30786339663263396364303436373465646561343030303030303010
66416a2c489ea27fbff4cfc406b2-4235ae8c3c04a128f22a	8	pay	1f206b46-f31a-6b7c-8001-8980ba3b65aa	c595a283-6ff7-fe6f-889d-6f1eb019937a	f	3	{"id":"66416a2c489ea27fbff4cfc406b2-4235ae8c3c04a128f22a","kind":"effect","name":"pay","conversation_id":"66416a2c489ea27fbff4cfc406b2","traceparent":"00-248a04b041c7908dddb6aba893112135-ae8c3c04a128f22a-01","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"9ab3a1d61deaa123c4f8","key":"2e39f5565d1b924e67d3038fa28e69263fd245f6","input_digest":"3c7a8cda1ef2302facacfcd4b05e8461b00b4a74","state":"completed","attempts":[{"token":"a1a3df01e87f68f49871c225","worker":"pay/aa7829e684b194591296f50d","started":1798898243.142488,"deadline":1798898303.142488,"lookup":false,"ended":1798898243.145108,"outcome":"succeeded","spent":true,"final":false}],"has_lookup":false,"lookups":0,"undo":{"name":"pay-again","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":86400.0,"roles":[]},"output_schema":"9ab3a1d61deaa123c4f8","takes":"input","input_schema":"1295f3d4e720068505b8"}}	completed	\N	\N	f	\N	\N	\N	0	\N	0	t	25	2027-01-02 13:57:23.134007+00	2027-01-02 13:57:23.146243+00	\\x7b22746167223a226368696c642f6368696c642f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030307d	\N	\\x7b22746167223a226368696c642f6368696c642f6669727374222c2276616c7565223a313030303030303030303030303030303030303030303030303030303030302c2273657269616c223a31387d	\N
66416a2c489ea27fbff4cfc406b2-68c2846b32a2091b65ff	11	go	1f206b46-f31a-6b7c-8001-8980ba3b65aa	c595a283-6ff7-fe6f-889d-6f1eb019937a	f	1	{"id":"66416a2c489ea27fbff4cfc406b2-68c2846b32a2091b65ff","kind":"signal","name":"go","conversation_id":"66416a2c489ea27fbff4cfc406b2","traceparent":"00-248a04b041c7908dddb6aba893112135-846b32a2091b65ff-01","policy":{"timeout":60.0,"attempts":3,"backoff":1.0,"idempotent_for":0.0,"roles":[]},"node":"middle","schema":"aa38fb0865c7d667f9e3","state":"pending","hold":"signal","attempts":[],"has_lookup":false,"lookups":0}	pending	signal	\N	f	\N	\N	\N	0	\N	0	f	\N	2027-01-02 13:57:23.147968+00	\N	\\x6e756c6c	\N	\N	\N
\.


--
-- Data for Name: capabilities; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.capabilities (name, terms, input_schema, output_schema) FROM stdin;
pay-approved	{"kind":"effect","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"settles_within":null,"roles":["officer"],"expires":604800.0,"rule":null,"budget":null,"breaker":null},"has_lookup":false}	1295f3d4e720068505b8	9ab3a1d61deaa123c4f8
work	{"kind":"delegation","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"settles_within":null,"roles":[],"expires":null,"rule":null,"budget":null,"breaker":null},"has_lookup":false}	1295f3d4e720068505b8	9ab3a1d61deaa123c4f8
pay	{"kind":"effect","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":0.0,"settles_within":null,"roles":[],"expires":null,"rule":null,"budget":null,"breaker":null},"has_lookup":false}	1295f3d4e720068505b8	9ab3a1d61deaa123c4f8
pay-again	{"kind":"effect","policy":{"timeout":60.0,"attempts":3,"backoff":0.05,"idempotent_for":86400.0,"settles_within":null,"roles":[],"expires":null,"rule":null,"budget":null,"breaker":null},"has_lookup":false}	1295f3d4e720068505b8	9ab3a1d61deaa123c4f8
\.


--
-- Data for Name: chunks; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.chunks (call_id, token, start, data, at) FROM stdin;
\.


--
-- Data for Name: deliveries; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.deliveries (sink, execution_id, number, due_at, failures, error) FROM stdin;
\.


--
-- Data for Name: encryption_keys; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.encryption_keys (id) FROM stdin;
\.


--
-- Data for Name: erased_requests; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.erased_requests (request_key) FROM stdin;
\.


--
-- Data for Name: events; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.events (execution_id, number, at, type, call_id, detail) FROM stdin;
66416a2c106f6f043a88b4222825	1	2027-01-02 13:57:22.889116+00	execution.accepted	\N	{"by" : "root"}
66416a2c106f6f043a88b4222825	2	2027-01-02 13:57:22.901277+00	execution.started	\N	\N
66416a2c106f6f043a88b4222825	3	2027-01-02 13:57:22.916523+00	call.opened	66416a2c106f6f043a88b4222825-a47e918d460fc6217886	{"kind":"delegation","name":"work"}
66416a2c1a7d7b9e1fbad4d664c6	1	2027-01-02 13:57:22.928766+00	execution.accepted	\N	{"by" : "root"}
66416a2c1a7d7b9e1fbad4d664c6	2	2027-01-02 13:57:22.931443+00	execution.started	\N	\N
66416a2c1a7d7b9e1fbad4d664c6	3	2027-01-02 13:57:22.937696+00	call.opened	66416a2c1a7d7b9e1fbad4d664c6-3a3eebda1c49700867e3	{"kind":"delegation","name":"work"}
66416a2c1d5b485b5d8e48196364	1	2027-01-02 13:57:22.936861+00	execution.accepted	\N	{"by" : "root"}
66416a2c1d5b485b5d8e48196364	2	2027-01-02 13:57:22.944318+00	execution.started	\N	\N
66416a2c1d5b485b5d8e48196364	3	2027-01-02 13:57:22.948222+00	call.opened	66416a2c1d5b485b5d8e48196364-2ddf9be4c735c0b95a97	{"kind":"delegation","name":"work"}
66416a2c106f6f043a88b4222825	4	2027-01-02 13:57:22.946411+00	call.started	66416a2c106f6f043a88b4222825-a47e918d460fc6217886	{"kind":"delegation","name":"work","attempt":1,"lookup":false}
66416a2c219220fa61638355bf1f	1	2027-01-02 13:57:22.953564+00	execution.accepted	\N	{"by" : "root"}
66416a2c219220fa61638355bf1f	2	2027-01-02 13:57:22.96121+00	execution.started	\N	\N
66416a2c219220fa61638355bf1f	3	2027-01-02 13:57:22.964392+00	call.opened	66416a2c219220fa61638355bf1f-c8f195abb40d9616a82b	{"kind":"delegation","name":"work"}
66416a2c2481473bb7370027bb5b	1	2027-01-02 13:57:22.966879+00	execution.accepted	\N	{"by" : "root"}
66416a2c1a7d7b9e1fbad4d664c6	4	2027-01-02 13:57:22.96696+00	call.started	66416a2c1a7d7b9e1fbad4d664c6-3a3eebda1c49700867e3	{"kind":"delegation","name":"work","attempt":1,"lookup":false}
66416a2c1d5b485b5d8e48196364	4	2027-01-02 13:57:22.96696+00	call.started	66416a2c1d5b485b5d8e48196364-2ddf9be4c735c0b95a97	{"kind":"delegation","name":"work","attempt":1,"lookup":false}
66416a2c2481473bb7370027bb5b	2	2027-01-02 13:57:22.970027+00	execution.started	\N	\N
66416a2c2481473bb7370027bb5b	3	2027-01-02 13:57:22.972654+00	call.opened	66416a2c2481473bb7370027bb5b-77a0d9c6131e32bf7c69	{"kind":"delegation","name":"work"}
66416a2c2788e235872477d77e56	1	2027-01-02 13:57:22.977001+00	execution.accepted	\N	{"by" : "root"}
66416a2c106f6f043a88b4222825	5	2027-01-02 13:57:22.978724+00	call.completed	66416a2c106f6f043a88b4222825-a47e918d460fc6217886	{"kind":"delegation","name":"work"}
66416a2c219220fa61638355bf1f	4	2027-01-02 13:57:22.978724+00	call.started	66416a2c219220fa61638355bf1f-c8f195abb40d9616a82b	{"kind":"delegation","name":"work","attempt":1,"lookup":false}
66416a2c2788e235872477d77e56	2	2027-01-02 13:57:22.982114+00	execution.started	\N	\N
66416a2c1a7d7b9e1fbad4d664c6	5	2027-01-02 13:57:22.985845+00	call.completed	66416a2c1a7d7b9e1fbad4d664c6-3a3eebda1c49700867e3	{"kind":"delegation","name":"work"}
66416a2c1d5b485b5d8e48196364	5	2027-01-02 13:57:22.985845+00	call.completed	66416a2c1d5b485b5d8e48196364-2ddf9be4c735c0b95a97	{"kind":"delegation","name":"work"}
66416a2c2481473bb7370027bb5b	4	2027-01-02 13:57:22.985845+00	call.started	66416a2c2481473bb7370027bb5b-77a0d9c6131e32bf7c69	{"kind":"delegation","name":"work","attempt":1,"lookup":false}
66416a2c219220fa61638355bf1f	5	2027-01-02 13:57:22.98883+00	call.completed	66416a2c219220fa61638355bf1f-c8f195abb40d9616a82b	{"kind":"delegation","name":"work"}
66416a2c2788e235872477d77e56	3	2027-01-02 13:57:22.991092+00	call.opened	66416a2c2788e235872477d77e56-c1d4637b91797683b981	{"kind":"delegation","name":"work"}
66416a2c2481473bb7370027bb5b	5	2027-01-02 13:57:22.993926+00	call.completed	66416a2c2481473bb7370027bb5b-77a0d9c6131e32bf7c69	{"kind":"delegation","name":"work"}
66416a2c106f6f043a88b4222825	6	2027-01-02 13:57:22.994395+00	call.opened	66416a2c106f6f043a88b4222825-46c5954a91dba493652c	{"kind":"record","name":"number"}
66416a2c106f6f043a88b4222825	7	2027-01-02 13:57:22.994395+00	call.completed	66416a2c106f6f043a88b4222825-46c5954a91dba493652c	{"kind":"record","name":"number"}
66416a2c1a7d7b9e1fbad4d664c6	6	2027-01-02 13:57:22.994395+00	call.opened	66416a2c1a7d7b9e1fbad4d664c6-2ba1fc165543eff89fed	{"kind":"record","name":"number"}
66416a2c1a7d7b9e1fbad4d664c6	7	2027-01-02 13:57:22.994395+00	call.completed	66416a2c1a7d7b9e1fbad4d664c6-2ba1fc165543eff89fed	{"kind":"record","name":"number"}
66416a2c1d5b485b5d8e48196364	6	2027-01-02 13:57:22.994395+00	call.opened	66416a2c1d5b485b5d8e48196364-6b3b288a8122b5c9e0af	{"kind":"record","name":"number"}
66416a2c1d5b485b5d8e48196364	7	2027-01-02 13:57:22.994395+00	call.completed	66416a2c1d5b485b5d8e48196364-6b3b288a8122b5c9e0af	{"kind":"record","name":"number"}
66416a2c2a4f63a3cb2c9fc5a60d	1	2027-01-02 13:57:22.992593+00	execution.accepted	\N	{"by" : "root"}
66416a2c219220fa61638355bf1f	6	2027-01-02 13:57:22.99756+00	call.opened	66416a2c219220fa61638355bf1f-cf359a6967310e0f17fc	{"kind":"record","name":"number"}
66416a2c219220fa61638355bf1f	7	2027-01-02 13:57:22.99756+00	call.completed	66416a2c219220fa61638355bf1f-cf359a6967310e0f17fc	{"kind":"record","name":"number"}
66416a2c2788e235872477d77e56	4	2027-01-02 13:57:22.999138+00	call.started	66416a2c2788e235872477d77e56-c1d4637b91797683b981	{"kind":"delegation","name":"work","attempt":1,"lookup":false}
66416a2c2788e235872477d77e56	5	2027-01-02 13:57:23.008714+00	call.completed	66416a2c2788e235872477d77e56-c1d4637b91797683b981	{"kind":"delegation","name":"work"}
66416a2c2a4f63a3cb2c9fc5a60d	2	2027-01-02 13:57:23.018112+00	execution.started	\N	\N
66416a2c106f6f043a88b4222825	8	2027-01-02 13:57:23.033083+00	call.opened	66416a2c106f6f043a88b4222825-da6e21e7f7df51e3d57b	{"kind":"effect","name":"pay"}
66416a2c1a7d7b9e1fbad4d664c6	8	2027-01-02 13:57:23.033083+00	call.opened	66416a2c1a7d7b9e1fbad4d664c6-2e5dc2c1923d2ba3d784	{"kind":"effect","name":"pay"}
66416a2c2481473bb7370027bb5b	6	2027-01-02 13:57:23.033083+00	call.opened	66416a2c2481473bb7370027bb5b-fcb6dba1912e63af4fae	{"kind":"record","name":"number"}
66416a2c2481473bb7370027bb5b	7	2027-01-02 13:57:23.033083+00	call.completed	66416a2c2481473bb7370027bb5b-fcb6dba1912e63af4fae	{"kind":"record","name":"number"}
66416a2c1d5b485b5d8e48196364	8	2027-01-02 13:57:23.035478+00	call.opened	66416a2c1d5b485b5d8e48196364-d25b95f8f9ed535ac588	{"kind":"effect","name":"pay"}
66416a2c219220fa61638355bf1f	8	2027-01-02 13:57:23.035478+00	call.opened	66416a2c219220fa61638355bf1f-e32a2d4156dcdc711e0c	{"kind":"effect","name":"pay"}
66416a2c2788e235872477d77e56	6	2027-01-02 13:57:23.035478+00	call.opened	66416a2c2788e235872477d77e56-6597ac85f68ffa16e2e7	{"kind":"record","name":"number"}
66416a2c2788e235872477d77e56	7	2027-01-02 13:57:23.035478+00	call.completed	66416a2c2788e235872477d77e56-6597ac85f68ffa16e2e7	{"kind":"record","name":"number"}
66416a2c2a4f63a3cb2c9fc5a60d	3	2027-01-02 13:57:23.035478+00	call.opened	66416a2c2a4f63a3cb2c9fc5a60d-5a2cb67ec68920d28a81	{"kind":"delegation","name":"work"}
66416a2c2481473bb7370027bb5b	8	2027-01-02 13:57:23.038659+00	call.opened	66416a2c2481473bb7370027bb5b-82486096e319bce1e63d	{"kind":"effect","name":"pay"}
66416a2c1a7d7b9e1fbad4d664c6	12	2027-01-02 13:57:24.112231+00	execution.parked	\N	\N
66416a2c2788e235872477d77e56	8	2027-01-02 13:57:23.04042+00	call.opened	66416a2c2788e235872477d77e56-8f58ef95a732f67a3f9d	{"kind":"effect","name":"pay"}
66416a2c2a4f63a3cb2c9fc5a60d	4	2027-01-02 13:57:23.046513+00	call.started	66416a2c2a4f63a3cb2c9fc5a60d-5a2cb67ec68920d28a81	{"kind":"delegation","name":"work","attempt":1,"lookup":false}
66416a2c2a4f63a3cb2c9fc5a60d	5	2027-01-02 13:57:23.056168+00	call.completed	66416a2c2a4f63a3cb2c9fc5a60d-5a2cb67ec68920d28a81	{"kind":"delegation","name":"work"}
66416a2c2a4f63a3cb2c9fc5a60d	6	2027-01-02 13:57:23.068158+00	call.opened	66416a2c2a4f63a3cb2c9fc5a60d-38b4ba139093201ed12e	{"kind":"record","name":"number"}
66416a2c2a4f63a3cb2c9fc5a60d	7	2027-01-02 13:57:23.068158+00	call.completed	66416a2c2a4f63a3cb2c9fc5a60d-38b4ba139093201ed12e	{"kind":"record","name":"number"}
66416a2c2a4f63a3cb2c9fc5a60d	8	2027-01-02 13:57:23.070259+00	call.opened	66416a2c2a4f63a3cb2c9fc5a60d-969a72b3b2b333bbfd0a	{"kind":"effect","name":"pay"}
66416a2c106f6f043a88b4222825	9	2027-01-02 13:57:23.076395+00	call.started	66416a2c106f6f043a88b4222825-da6e21e7f7df51e3d57b	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c1a7d7b9e1fbad4d664c6	9	2027-01-02 13:57:23.076395+00	call.started	66416a2c1a7d7b9e1fbad4d664c6-2e5dc2c1923d2ba3d784	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c1d5b485b5d8e48196364	9	2027-01-02 13:57:23.076395+00	call.started	66416a2c1d5b485b5d8e48196364-d25b95f8f9ed535ac588	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c219220fa61638355bf1f	9	2027-01-02 13:57:23.076395+00	call.started	66416a2c219220fa61638355bf1f-e32a2d4156dcdc711e0c	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c2481473bb7370027bb5b	9	2027-01-02 13:57:23.076395+00	call.started	66416a2c2481473bb7370027bb5b-82486096e319bce1e63d	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c2788e235872477d77e56	9	2027-01-02 13:57:23.076395+00	call.started	66416a2c2788e235872477d77e56-8f58ef95a732f67a3f9d	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c106f6f043a88b4222825	10	2027-01-02 13:57:23.095062+00	call.completed	66416a2c106f6f043a88b4222825-da6e21e7f7df51e3d57b	{"kind":"effect","name":"pay"}
66416a2c2a4f63a3cb2c9fc5a60d	9	2027-01-02 13:57:23.095062+00	call.started	66416a2c2a4f63a3cb2c9fc5a60d-969a72b3b2b333bbfd0a	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c1a7d7b9e1fbad4d664c6	10	2027-01-02 13:57:23.098548+00	call.completed	66416a2c1a7d7b9e1fbad4d664c6-2e5dc2c1923d2ba3d784	{"kind":"effect","name":"pay"}
66416a2c1d5b485b5d8e48196364	10	2027-01-02 13:57:23.098548+00	call.completed	66416a2c1d5b485b5d8e48196364-d25b95f8f9ed535ac588	{"kind":"effect","name":"pay"}
66416a2c2481473bb7370027bb5b	10	2027-01-02 13:57:23.098548+00	call.completed	66416a2c2481473bb7370027bb5b-82486096e319bce1e63d	{"kind":"effect","name":"pay"}
66416a2c219220fa61638355bf1f	10	2027-01-02 13:57:23.098548+00	call.completed	66416a2c219220fa61638355bf1f-e32a2d4156dcdc711e0c	{"kind":"effect","name":"pay"}
66416a2c2788e235872477d77e56	10	2027-01-02 13:57:23.098548+00	call.completed	66416a2c2788e235872477d77e56-8f58ef95a732f67a3f9d	{"kind":"effect","name":"pay"}
66416a2c106f6f043a88b4222825	11	2027-01-02 13:57:23.099859+00	call.opened	66416a2c106f6f043a88b4222825-5d3df78ff25564e37032	{"kind":"effect","name":"pay"}
66416a2c2a4f63a3cb2c9fc5a60d	10	2027-01-02 13:57:23.102952+00	call.completed	66416a2c2a4f63a3cb2c9fc5a60d-969a72b3b2b333bbfd0a	{"kind":"effect","name":"pay"}
66416a2c1a7d7b9e1fbad4d664c6	11	2027-01-02 13:57:23.103348+00	call.opened	66416a2c1a7d7b9e1fbad4d664c6-91e888259cdc2303ba7f	{"kind":"signal","name":"go"}
66416a2c1d5b485b5d8e48196364	11	2027-01-02 13:57:23.103348+00	call.opened	66416a2c1d5b485b5d8e48196364-8bb59c80b257395d8505	{"kind":"signal","name":"go"}
66416a2c2481473bb7370027bb5b	11	2027-01-02 13:57:23.103348+00	call.opened	66416a2c2481473bb7370027bb5b-26b2bb832f7170185e75	{"kind":"effect","name":"pay-approved"}
66416a2c2481473bb7370027bb5b	12	2027-01-02 13:57:23.103348+00	question.opened	66416a2c2481473bb7370027bb5b-26b2bb832f7170185e75	{"kind":"effect","name":"pay-approved"}
66416a2c2788e235872477d77e56	11	2027-01-02 13:57:23.103348+00	call.opened	66416a2c2788e235872477d77e56-45e9e7c832f7fc25f829	{"kind":"child","name":"stored"}
66416a2c219220fa61638355bf1f	11	2027-01-02 13:57:23.105106+00	call.opened	66416a2c219220fa61638355bf1f-98978f441ea13c18d8aa	{"kind":"question","name":"interrupt"}
66416a2c219220fa61638355bf1f	12	2027-01-02 13:57:23.105106+00	question.opened	66416a2c219220fa61638355bf1f-98978f441ea13c18d8aa	{"kind":"question","name":"interrupt"}
66416a2c2a4f63a3cb2c9fc5a60d	11	2027-01-02 13:57:23.106125+00	call.opened	66416a2c2a4f63a3cb2c9fc5a60d-3d863528ba12278df372	{"kind":"effect","name":"pay"}
66416a2c106f6f043a88b4222825	12	2027-01-02 13:57:23.107236+00	call.started	66416a2c106f6f043a88b4222825-5d3df78ff25564e37032	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c2a4f63a3cb2c9fc5a60d	12	2027-01-02 13:57:23.111745+00	call.started	66416a2c2a4f63a3cb2c9fc5a60d-3d863528ba12278df372	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c2788e235872477d77e56	12	2027-01-02 13:57:23.111505+00	call.started	66416a2c2788e235872477d77e56-45e9e7c832f7fc25f829	{"kind":"child","name":"stored","child":"66416a2c489ea27fbff4cfc406b2"}
66416a2c106f6f043a88b4222825	13	2027-01-02 13:57:23.114174+00	call.completed	66416a2c106f6f043a88b4222825-5d3df78ff25564e37032	{"kind":"effect","name":"pay"}
66416a2c489ea27fbff4cfc406b2	1	2027-01-02 13:57:23.111505+00	execution.accepted	\N	{"by" : "root"}
66416a2c106f6f043a88b4222825	14	2027-01-02 13:57:23.117848+00	execution.completed	\N	\N
66416a2c2a4f63a3cb2c9fc5a60d	13	2027-01-02 13:57:23.120992+00	call.attempt_ended	66416a2c2a4f63a3cb2c9fc5a60d-3d863528ba12278df372	{"kind":"effect","name":"pay","outcome":"unknown","lookup":false,"message":"RuntimeError: scripted"}
66416a2c2a4f63a3cb2c9fc5a60d	14	2027-01-02 13:57:23.120992+00	call.in_doubt	66416a2c2a4f63a3cb2c9fc5a60d-3d863528ba12278df372	{"kind":"effect","name":"pay","message":"RuntimeError: scripted"}
66416a2c489ea27fbff4cfc406b2	2	2027-01-02 13:57:23.121909+00	execution.started	\N	\N
66416a2c489ea27fbff4cfc406b2	3	2027-01-02 13:57:23.124649+00	call.opened	66416a2c489ea27fbff4cfc406b2-7e2cbd4ec70379117248	{"kind":"delegation","name":"work"}
66416a2c489ea27fbff4cfc406b2	4	2027-01-02 13:57:23.126941+00	call.started	66416a2c489ea27fbff4cfc406b2-7e2cbd4ec70379117248	{"kind":"delegation","name":"work","attempt":1,"lookup":false}
66416a2c489ea27fbff4cfc406b2	5	2027-01-02 13:57:23.129723+00	call.completed	66416a2c489ea27fbff4cfc406b2-7e2cbd4ec70379117248	{"kind":"delegation","name":"work"}
66416a2c489ea27fbff4cfc406b2	6	2027-01-02 13:57:23.132211+00	call.opened	66416a2c489ea27fbff4cfc406b2-7deddce7b1b95a5c1e7f	{"kind":"record","name":"number"}
66416a2c489ea27fbff4cfc406b2	7	2027-01-02 13:57:23.132211+00	call.completed	66416a2c489ea27fbff4cfc406b2-7deddce7b1b95a5c1e7f	{"kind":"record","name":"number"}
66416a2c489ea27fbff4cfc406b2	8	2027-01-02 13:57:23.134007+00	call.opened	66416a2c489ea27fbff4cfc406b2-4235ae8c3c04a128f22a	{"kind":"effect","name":"pay"}
66416a2c489ea27fbff4cfc406b2	11	2027-01-02 13:57:23.147968+00	call.opened	66416a2c489ea27fbff4cfc406b2-68c2846b32a2091b65ff	{"kind":"signal","name":"go"}
66416a2c489ea27fbff4cfc406b2	9	2027-01-02 13:57:23.142823+00	call.started	66416a2c489ea27fbff4cfc406b2-4235ae8c3c04a128f22a	{"kind":"effect","name":"pay","attempt":1,"lookup":false}
66416a2c489ea27fbff4cfc406b2	10	2027-01-02 13:57:23.146243+00	call.completed	66416a2c489ea27fbff4cfc406b2-4235ae8c3c04a128f22a	{"kind":"effect","name":"pay"}
66416a2c2481473bb7370027bb5b	13	2027-01-02 13:57:23.168478+00	question.voted	66416a2c2481473bb7370027bb5b-26b2bb832f7170185e75	{"kind":"effect","name":"pay-approved","by":"ana","via":null,"approved":true,"comment":null,"votes":1,"needed":2,"edited":[]}
66416a2c1d5b485b5d8e48196364	12	2027-01-02 13:57:24.112231+00	execution.parked	\N	\N
66416a2c219220fa61638355bf1f	13	2027-01-02 13:57:24.112231+00	execution.parked	\N	\N
66416a2c2481473bb7370027bb5b	14	2027-01-02 13:57:24.112231+00	execution.parked	\N	\N
\.


--
-- Data for Name: executions; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.executions (id, conversation_id, turn, flow, status, runnable, owner, token, fingerprint, heads, wake, traced, events, takeovers, followed, loose_ends, streamed, priority, share, rank, start_at, deadline, due_at, parent, root, depth, orphaned, undoes, undoing, forked_from, origin, inherited, superseded, attention, restores, released, output, error, labels, requested_by, request_key, request_digest, traceparent, tracestate, created_at, ended_at) FROM stdin;
66416a2c2788e235872477d77e56	child	0	stored	running	t	\N	\N	d1be3e996002e3adeecc	{"":"1f206b46-f220-6ce6-8001-ab2efecd5f05"}	20	20	12	0	f	f	f	0	\N	0	\N	\N	\N	\N	\N	0	f	t	\N	\N	\N	\N	f	\N	\N	\N	\N	\N	{"tag": "child"}	root	ce583bfab05aeac9de96915a66b3e0b625ba71c0	46a8558ad85515a4c5f7b2954ccf37b7075df3b9	00-248a04b041c7908dddb6aba893112135-5d1798f2700a2473-01	\N	2027-01-02 13:57:22.977001+00	\N
66416a2c106f6f043a88b4222825	finished	0	stored	completed	f	\N	\N	d1be3e996002e3adeecc	{"":"1f206b46-f2f7-6db6-8003-f22407558136"}	22	22	14	0	f	f	f	0	\N	0	\N	\N	\N	\N	\N	0	f	t	\N	\N	\N	\N	f	\N	\N	\N	\\x7b22746167223a2266696e6973686564222c2277616974735f666f72223a226e6f7468696e67222c226b657074223a5b7b22746167223a2266696e6973686564222c2276616c7565223a6e756c6c2c2273657269616c223a317d2c22312e3130225d2c226c6f67223a5b226e6f7468696e67222c227475706c652066696e697368656420446563696d616c2827312e31302729225d7d	\N	{"tag": "finished"}	root	28385e3752c790dd5614d8f6858bdaec1b155fa1	e3918e968d9e0c9fd162927db52c863e3edb85d6	00-999f081b88b0c6b1b8b21248bd3b51ee-afead2e44cf62231-01	\N	2027-01-02 13:57:22.889116+00	2027-01-02 13:57:23.117848+00
66416a2c1a7d7b9e1fbad4d664c6	cancelled	0	stored	running	f	\N	\N	d1be3e996002e3adeecc	{"":"1f206b46-f1c5-6710-8001-7684b10ddf26"}	16	16	12	0	f	f	f	0	\N	0	\N	\N	\N	\N	\N	0	f	t	\N	\N	\N	\N	f	\N	\N	\N	\N	\N	{"tag": "cancelled"}	root	0dac30cb4d45ba64dec5267ffd3820e6618361ef	5bad7f4ced1def9d3ace0ed1b1b97b40f74fc350	00-0b9d92489919934a9272144a30a32a55-bda0105e1570a99c-01	\N	2027-01-02 13:57:22.928766+00	\N
66416a2c1d5b485b5d8e48196364	signal	0	stored	running	f	\N	\N	d1be3e996002e3adeecc	{"":"1f206b46-f1c5-6d99-8001-538bb4a5aafa"}	17	17	12	0	f	f	f	0	\N	0	\N	\N	\N	\N	\N	0	f	t	\N	\N	\N	\N	f	\N	\N	\N	\N	\N	{"tag": "signal"}	root	fd280531fde35e7d401cc631a9a8f4929fcc5170	80e0b315fae27fda9b86362bcce656ca93a90de7	00-fe702f709fd40b3b5045370d4781be5c-e909f1a67bf5da80-01	\N	2027-01-02 13:57:22.936861+00	\N
66416a2c219220fa61638355bf1f	answer	0	stored	running	f	\N	\N	d1be3e996002e3adeecc	{"":"1f206b46-f1cc-6ba9-8001-9a322e8d4fb3"}	19	19	13	0	f	f	f	0	\N	0	\N	\N	\N	\N	\N	0	f	t	\N	\N	\N	\N	f	\N	\N	\N	\N	\N	{"tag": "answer"}	root	16b3e393b9f12db836ec8fb9d98a5f17b19a04ec	eb4d7b1d5f631f48a75ef1e4ca33fe4c9d84da1e	00-bab84f69e89ad0c0779a31d41be2cff8-b045a453377f842e-01	\N	2027-01-02 13:57:22.953564+00	\N
66416a2c2481473bb7370027bb5b	approval	0	stored	running	f	\N	\N	d1be3e996002e3adeecc	{"":"1f206b46-f1e9-6eab-8001-1ad1c014425f"}	18	18	14	0	f	f	f	0	\N	0	\N	\N	\N	\N	\N	0	f	t	\N	\N	\N	\N	f	\N	\N	\N	\N	\N	{"tag": "approval"}	root	eddf12dc5c6c54dcc9fb49202ec8a43718192ac8	6bb0aac4d63d2f4947ec26708c817e10d010855a	00-e884045fbe18ff5a89522311f0c1cc72-e6c6c183acdaae9d-01	\N	2027-01-02 13:57:22.966879+00	\N
66416a2c2a4f63a3cb2c9fc5a60d	doubt	0	stored	running	t	\N	\N	d1be3e996002e3adeecc	{"":"1f206b46-f27b-66e1-8001-d31ea81bd4ee"}	21	21	14	0	f	f	f	0	\N	0	\N	\N	\N	\N	\N	0	f	t	\N	\N	\N	\N	f	\N	\N	\N	\N	\N	{"tag": "doubt"}	root	9eb9790f44c4200fc8f39fbfc0d17882188756aa	7dc916195e10aa2690d41fd8705bf9579e6860c5	00-dc91f781e26ee2f9c06d783571a0cf45-426ea738a78e3c45-01	\N	2027-01-02 13:57:22.992593+00	\N
66416a2c489ea27fbff4cfc406b2	66416a2c489ea27fbff4cfc406b2	0	stored	running	t	\N	\N	d1be3e996002e3adeecc	{"":"1f206b46-f31a-6b7c-8001-8980ba3b65aa"}	25	25	11	0	f	f	f	0	\N	0	\N	\N	\N	66416a2c2788e235872477d77e56-45e9e7c832f7fc25f829	66416a2c2788e235872477d77e56	1	f	t	\N	\N	\N	\N	f	\N	\N	\N	\N	\N	{"tag": "child"}	root	\N	\N	00-248a04b041c7908dddb6aba893112135-e7c832f7fc25f829-01	\N	2027-01-02 13:57:23.111505+00	\N
\.


--
-- Data for Name: graphs; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.graphs (fingerprint, flow, version, outline, drawing, input_schema, vetted, first_seen, current_at) FROM stdin;
d1be3e996002e3adeecc	stored	1	{"__start__":{"triggers":["__start__"],"inside":"ba45f3ab1d3ae1554e9e"},"before":{"triggers":["branch:to:before"],"inside":"ba45f3ab1d3ae1554e9e"},"middle":{"triggers":["branch:to:middle"],"inside":"ba45f3ab1d3ae1554e9e"},"after":{"triggers":["branch:to:after"],"inside":"ba45f3ab1d3ae1554e9e"}}	{"nodes":["before","middle","after"],"edges":[{"source":"__start__","target":"before","conditional":false},{"source":"after","target":"__end__","conditional":false},{"source":"before","target":"middle","conditional":false},{"source":"middle","target":"after","conditional":false}]}	7b36faddb681bdd61417	t	2027-01-02 13:57:22.804284+00	2027-01-02 13:57:22.804284+00
\.


--
-- Data for Name: history; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.history (name, minute, measure, value) FROM stdin;
\.


--
-- Data for Name: inputs; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.inputs (execution_id, input, context) FROM stdin;
66416a2c106f6f043a88b4222825	\\x7b22746167223a2266696e6973686564222c2277616974735f666f72223a226e6f7468696e67227d	\\x7b22726f6c6573223a5b222a225d2c226669656c6473223a7b7d7d
66416a2c1a7d7b9e1fbad4d664c6	\\x7b22746167223a2263616e63656c6c6564222c2277616974735f666f72223a227369676e616c227d	\\x7b22726f6c6573223a5b222a225d2c226669656c6473223a7b7d7d
66416a2c1d5b485b5d8e48196364	\\x7b22746167223a227369676e616c222c2277616974735f666f72223a227369676e616c227d	\\x7b22726f6c6573223a5b222a225d2c226669656c6473223a7b7d7d
66416a2c219220fa61638355bf1f	\\x7b22746167223a22616e73776572222c2277616974735f666f72223a22616e73776572227d	\\x7b22726f6c6573223a5b222a225d2c226669656c6473223a7b7d7d
66416a2c2481473bb7370027bb5b	\\x7b22746167223a22617070726f76616c222c2277616974735f666f72223a22617070726f76616c227d	\\x7b22726f6c6573223a5b222a225d2c226669656c6473223a7b7d7d
66416a2c2788e235872477d77e56	\\x7b22746167223a226368696c64222c2277616974735f666f72223a226368696c64227d	\\x7b22726f6c6573223a5b222a225d2c226669656c6473223a7b7d7d
66416a2c2a4f63a3cb2c9fc5a60d	\\x7b22746167223a22646f756274222c2277616974735f666f72223a22646f756274227d	\\x7b22726f6c6573223a5b222a225d2c226669656c6473223a7b7d7d
66416a2c489ea27fbff4cfc406b2	\\x7b22746167223a226368696c642f6368696c64222c2277616974735f666f72223a227369676e616c227d	\N
\.


--
-- Data for Name: item_writers; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.item_writers (id, prefix, key, conversation_id, labels) FROM stdin;
\.


--
-- Data for Name: labels; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.labels (label, execution_id) FROM stdin;
tag\nfinished	66416a2c106f6f043a88b4222825
tag\ncancelled	66416a2c1a7d7b9e1fbad4d664c6
tag\nsignal	66416a2c1d5b485b5d8e48196364
tag\nanswer	66416a2c219220fa61638355bf1f
tag\napproval	66416a2c2481473bb7370027bb5b
tag\nchild	66416a2c2788e235872477d77e56
tag\ndoubt	66416a2c2a4f63a3cb2c9fc5a60d
tag\nchild	66416a2c489ea27fbff4cfc406b2
\.


--
-- Data for Name: lineage; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.lineage (id, relation, timeline, written_by, restored_at) FROM stdin;
1	16746	00000001	756	\N
\.


--
-- Data for Name: members; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.members (id, serves, lease_until) FROM stdin;
2a237609510cd98d6369affa	{d1be3e996002e3adeecc,+d1be3e996002e3adeecc}	2027-01-02 13:57:24.27162+00
work/75ce9bf8d6ce7eed771e2590	{work}	2027-01-02 13:57:24.465004+00
pay/aa7829e684b194591296f50d	{pay}	2027-01-02 13:57:24.628975+00
pay-again/1f80b74fa72885ff4a7d2413	{pay-again}	2027-01-02 13:57:24.79379+00
pay-approved/595eb3beef63f1dcfe957b52	{pay-approved}	2027-01-02 13:57:24.957883+00
\.


--
-- Data for Name: memories; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.memories (conversation_id, agent, id, call_id, token, turn, acceptance) FROM stdin;
\.


--
-- Data for Name: migrations; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.migrations (version, at) FROM stdin;
1	2027-01-02 13:57:21.357207+00
\.


--
-- Data for Name: model_requests; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.model_requests (call_id, id, attempt, digest, record, response, replayed_by, open_until, heard_at, held_tokens, held_usd, payer) FROM stdin;
\.


--
-- Data for Name: schedules; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.schedules (name, schedule, paused, next_at, last_execution) FROM stdin;
\.


--
-- Data for Name: schemas; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.schemas (digest, schema) FROM stdin;
1295f3d4e720068505b8	{"properties": {"tag": {"title": "Tag", "type": "string"}, "value": {"default": null, "title": "Value"}}, "required": ["tag"], "title": "Job", "type": "object"}
9ab3a1d61deaa123c4f8	{"properties": {"tag": {"title": "Tag", "type": "string"}, "value": {"default": null, "title": "Value"}, "serial": {"title": "Serial", "type": "integer"}}, "required": ["tag", "serial"], "title": "Done", "type": "object"}
7b36faddb681bdd61417	{"$defs": {"Done": {"properties": {"tag": {"title": "Tag", "type": "string"}, "value": {"default": null, "title": "Value"}, "serial": {"title": "Serial", "type": "integer"}}, "required": ["tag", "serial"], "title": "Done", "type": "object"}}, "additionalProperties": false, "properties": {"tag": {"title": "Tag", "type": "string"}, "waits_for": {"title": "Waits For", "type": "string"}, "kept": {"maxItems": 2, "minItems": 2, "prefixItems": [{"$ref": "#/$defs/Done"}, {"anyOf": [{"type": "number"}, {"pattern": "^(?!^[-+.]*$)[+-]?0*\\\\d*\\\\.?\\\\d*$|[eE]", "type": "string"}], "format": "decimal"}], "title": "Kept", "type": "array"}, "log": {"items": {}, "title": "Log", "type": "array"}}, "title": "State", "type": "object"}
aa38fb0865c7d667f9e3	{"type": "string"}
\.


--
-- Data for Name: set_aside; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.set_aside (id, at, subject, reason, sample) FROM stdin;
\.


--
-- Data for Name: signals; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.signals (id, execution_id, name, request_key, payload, taken_by) FROM stdin;
\.


--
-- Data for Name: sinks; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.sinks (name, types, seen_at) FROM stdin;
\.


--
-- Data for Name: spending; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.spending (execution_id, tokens, usd) FROM stdin;
\.


--
-- Data for Name: throttles; Type: TABLE DATA; Schema: recibo; Owner: -
--

COPY recibo.throttles (name, version, tokens, at) FROM stdin;
pay	3	1	2027-01-02 13:57:23.140963+00
\.


--
-- Name: memories_id_seq; Type: SEQUENCE SET; Schema: recibo; Owner: -
--

SELECT pg_catalog.setval('recibo.memories_id_seq', 1, false);


--
-- Name: positions; Type: SEQUENCE SET; Schema: recibo; Owner: -
--

SELECT pg_catalog.setval('recibo.positions', 25, true);


--
-- Name: set_aside_id_seq; Type: SEQUENCE SET; Schema: recibo; Owner: -
--

SELECT pg_catalog.setval('recibo.set_aside_id_seq', 1, false);


--
-- Name: signals_id_seq; Type: SEQUENCE SET; Schema: recibo; Owner: -
--

SELECT pg_catalog.setval('recibo.signals_id_seq', 1, false);


--
-- Name: checkpoint_blobs checkpoint_blobs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.checkpoint_blobs
    ADD CONSTRAINT checkpoint_blobs_pkey PRIMARY KEY (thread_id, checkpoint_ns, channel, version);


--
-- Name: checkpoint_migrations checkpoint_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.checkpoint_migrations
    ADD CONSTRAINT checkpoint_migrations_pkey PRIMARY KEY (v);


--
-- Name: checkpoint_writes checkpoint_writes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.checkpoint_writes
    ADD CONSTRAINT checkpoint_writes_pkey PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx);


--
-- Name: checkpoints checkpoints_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id);


--
-- Name: store_migrations store_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.store_migrations
    ADD CONSTRAINT store_migrations_pkey PRIMARY KEY (v);


--
-- Name: store store_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.store
    ADD CONSTRAINT store_pkey PRIMARY KEY (prefix, key);


--
-- Name: breakers breakers_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.breakers
    ADD CONSTRAINT breakers_pkey PRIMARY KEY (name);


--
-- Name: business_keys business_keys_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.business_keys
    ADD CONSTRAINT business_keys_pkey PRIMARY KEY (effect, key);


--
-- Name: calls calls_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (id);


--
-- Name: capabilities capabilities_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.capabilities
    ADD CONSTRAINT capabilities_pkey PRIMARY KEY (name);


--
-- Name: chunks chunks_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.chunks
    ADD CONSTRAINT chunks_pkey PRIMARY KEY (call_id, token, start);


--
-- Name: deliveries deliveries_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (execution_id, sink, number);


--
-- Name: encryption_keys encryption_keys_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.encryption_keys
    ADD CONSTRAINT encryption_keys_pkey PRIMARY KEY (id);


--
-- Name: erased_requests erased_requests_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.erased_requests
    ADD CONSTRAINT erased_requests_pkey PRIMARY KEY (request_key);


--
-- Name: events events_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (execution_id, number);


--
-- Name: executions executions_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.executions
    ADD CONSTRAINT executions_pkey PRIMARY KEY (id);


--
-- Name: graphs graphs_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.graphs
    ADD CONSTRAINT graphs_pkey PRIMARY KEY (fingerprint);


--
-- Name: history history_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (name, minute, measure);


--
-- Name: inputs inputs_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.inputs
    ADD CONSTRAINT inputs_pkey PRIMARY KEY (execution_id);


--
-- Name: item_writers item_writers_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.item_writers
    ADD CONSTRAINT item_writers_pkey PRIMARY KEY (id);


--
-- Name: labels labels_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.labels
    ADD CONSTRAINT labels_pkey PRIMARY KEY (label, execution_id);


--
-- Name: lineage lineage_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.lineage
    ADD CONSTRAINT lineage_pkey PRIMARY KEY (id);


--
-- Name: members members_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.members
    ADD CONSTRAINT members_pkey PRIMARY KEY (id);


--
-- Name: memories memories_call_id_token_key; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.memories
    ADD CONSTRAINT memories_call_id_token_key UNIQUE (call_id, token);


--
-- Name: memories memories_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.memories
    ADD CONSTRAINT memories_pkey PRIMARY KEY (conversation_id, agent, id);


--
-- Name: migrations migrations_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);


--
-- Name: model_requests model_requests_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.model_requests
    ADD CONSTRAINT model_requests_pkey PRIMARY KEY (call_id, id);


--
-- Name: schedules schedules_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (name);


--
-- Name: schemas schemas_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.schemas
    ADD CONSTRAINT schemas_pkey PRIMARY KEY (digest);


--
-- Name: set_aside set_aside_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.set_aside
    ADD CONSTRAINT set_aside_pkey PRIMARY KEY (id);


--
-- Name: signals signals_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.signals
    ADD CONSTRAINT signals_pkey PRIMARY KEY (execution_id, name, id);


--
-- Name: sinks sinks_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.sinks
    ADD CONSTRAINT sinks_pkey PRIMARY KEY (name);


--
-- Name: spending spending_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.spending
    ADD CONSTRAINT spending_pkey PRIMARY KEY (execution_id);


--
-- Name: throttles throttles_pkey; Type: CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.throttles
    ADD CONSTRAINT throttles_pkey PRIMARY KEY (name);


--
-- Name: idx_store_expires_at; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idx_store_expires_at ON public.store USING btree (expires_at) WHERE (expires_at IS NOT NULL);


--
-- Name: store_prefix_idx; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX store_prefix_idx ON public.store USING btree (prefix text_pattern_ops);


--
-- Name: calls_due; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_due ON recibo.calls USING btree (due_at) WHERE (due_at IS NOT NULL);


--
-- Name: calls_held; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_held ON recibo.calls USING btree (hold, id) WHERE (hold IS NOT NULL);


--
-- Name: calls_line; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_line ON recibo.calls USING btree (name, priority DESC, rank, id) WHERE (lined_at IS NOT NULL);


--
-- Name: calls_queued; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_queued ON recibo.calls USING btree (name, queued_at) WHERE (queued_at IS NOT NULL);


--
-- Name: calls_results; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_results ON recibo.calls USING btree ("left"(id, 28), "position") WHERE ("position" IS NOT NULL);


--
-- Name: calls_running; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_running ON recibo.calls USING btree (name) WHERE (worker IS NOT NULL);


--
-- Name: calls_share; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_share ON recibo.calls USING btree (share, name, priority, rank) WHERE ((lined_at IS NOT NULL) AND (share IS NOT NULL));


--
-- Name: calls_troubled; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_troubled ON recibo.calls USING btree (id) WHERE ((state = 'in_doubt'::text) OR alert);


--
-- Name: calls_undo; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_undo ON recibo.calls USING btree ("left"(id, 28), "position") WHERE undo;


--
-- Name: calls_unranked; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX calls_unranked ON recibo.calls USING btree (name) WHERE ((lined_at IS NOT NULL) AND (rank IS NULL));


--
-- Name: deliveries_due; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX deliveries_due ON recibo.deliveries USING btree (sink, due_at);


--
-- Name: executions_due; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_due ON recibo.executions USING btree (due_at) WHERE ((due_at IS NOT NULL) AND (ended_at IS NULL));


--
-- Name: executions_flow; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_flow ON recibo.executions USING btree (((flow || ''::text)), id);


--
-- Name: executions_loose; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_loose ON recibo.executions USING btree (id) WHERE loose_ends;


--
-- Name: executions_origin; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_origin ON recibo.executions USING btree (origin) WHERE (origin IS NOT NULL);


--
-- Name: executions_owned; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_owned ON recibo.executions USING btree (owner) WHERE (owner IS NOT NULL);


--
-- Name: executions_parent; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_parent ON recibo.executions USING btree (parent) WHERE (parent IS NOT NULL);


--
-- Name: executions_request; Type: INDEX; Schema: recibo; Owner: -
--

CREATE UNIQUE INDEX executions_request ON recibo.executions USING btree (request_key) WHERE (request_key IS NOT NULL);


--
-- Name: executions_runnable; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_runnable ON recibo.executions USING btree (flow, fingerprint, priority DESC, rank, id) WHERE runnable;


--
-- Name: executions_share; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_share ON recibo.executions USING btree (share, flow, priority, rank) WHERE (runnable AND (fingerprint = ''::text) AND (share IS NOT NULL));


--
-- Name: executions_turn; Type: INDEX; Schema: recibo; Owner: -
--

CREATE UNIQUE INDEX executions_turn ON recibo.executions USING btree (conversation_id, turn);


--
-- Name: executions_unfinished; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_unfinished ON recibo.executions USING btree (status, id) WHERE (status <> 'completed'::text);


--
-- Name: executions_version; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX executions_version ON recibo.executions USING btree (fingerprint, id) WHERE ((status || ''::text) = 'completed'::text);


--
-- Name: item_writers_conversation; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX item_writers_conversation ON recibo.item_writers USING btree (conversation_id);


--
-- Name: item_writers_item; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX item_writers_item ON recibo.item_writers USING btree (prefix, key);


--
-- Name: item_writers_labels; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX item_writers_labels ON recibo.item_writers USING gin (labels jsonb_path_ops);


--
-- Name: model_requests_open; Type: INDEX; Schema: recibo; Owner: -
--

CREATE INDEX model_requests_open ON recibo.model_requests USING btree (payer) WHERE ((open_until IS NOT NULL) AND (payer IS NOT NULL));


--
-- Name: signals_request; Type: INDEX; Schema: recibo; Owner: -
--

CREATE UNIQUE INDEX signals_request ON recibo.signals USING btree (execution_id, name, request_key);


--
-- Name: events deliver; Type: TRIGGER; Schema: recibo; Owner: -
--

CREATE TRIGGER deliver AFTER INSERT ON recibo.events REFERENCING NEW TABLE AS noted FOR EACH STATEMENT EXECUTE FUNCTION recibo.deliver();


--
-- Name: item_writers item_writers_prefix_key_fkey; Type: FK CONSTRAINT; Schema: recibo; Owner: -
--

ALTER TABLE ONLY recibo.item_writers
    ADD CONSTRAINT item_writers_prefix_key_fkey FOREIGN KEY (prefix, key) REFERENCES public.store(prefix, key) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--

\unrestrict 0rpV7Hc3jvSmAX8ofwjD01uHZY4wmRa2RkNr98gp6WyySWj6vhoFmzs5iY9zj1C

