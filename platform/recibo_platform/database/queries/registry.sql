-- The schemas, graphs and capabilities that processes register, and dead letters.

-- name: save_schema
insert into recibo.schemas (digest, schema) values (:digest::text, :schema::text) on conflict do nothing;

-- name: get_schema
select schema from recibo.schemas where digest = :digest::text;

-- name: register_graph
insert into recibo.graphs as g (fingerprint, flow, version, signature, topology, input_schema, has_custom_validators,
    current_at)
values (:fingerprint::text, :flow::text, :version::text, :signature::json, :topology::json, :input_schema::text,
    :has_custom_validators::boolean,
    case when :is_current::boolean then now() end)
on conflict (fingerprint) do update
set signature = excluded.signature, topology = excluded.topology, input_schema = excluded.input_schema,
    has_custom_validators = excluded.has_custom_validators,
    current_at = coalesce(excluded.current_at, g.current_at);

-- name: list_flows
select name, input_schema, has_custom_validators from recibo.flows;

-- name: register_capability
insert into recibo.capabilities (name, worker_policy, input_schema, output_schema)
values (:name::text, :worker_policy::json, :input_schema::text, :output_schema::text)
on conflict (name) do update
set worker_policy = excluded.worker_policy, input_schema = excluded.input_schema, output_schema = excluded.output_schema;

-- name: get_capability
select worker_policy::text, input_schema, output_schema from recibo.capabilities where name = :name::text;

-- name: insert_dead_letter
with inserted as (
    insert into recibo.dead_letters (subject, reason, sample) values (:subject::text, :reason::text, :sample::text)
    returning id
)
delete from recibo.dead_letters where id <= (select id from inserted) - :retained_count::int;

-- name: list_dead_letters
select id, at, subject, reason, sample from recibo.dead_letters where id < :before_id::bigint
    order by id desc limit :limit::int;

-- name: clear_dead_letter_samples
update recibo.dead_letters set sample = '' where sample <> '';
