-- Consecutive failure counts, by capability.

-- name: list_breaker_states
select name, failures, date_part('epoch', failed_at) as failed_at from recibo.breakers where name = any(:names::text[]);

-- name: record_failure_counts
with counts as (select * from json_to_recordset(:counts::json) as t(name text, failures int, closes boolean))
insert into recibo.breakers as b (name, failures, failed_at)
select name, failures, now() from counts where set_config('synchronous_commit', 'off', true) is not null order by name
on conflict (name) do update set failed_at = now(), failures = excluded.failures
    + case when (select closes from counts where name = excluded.name collate "default") then 0 else b.failures end;
