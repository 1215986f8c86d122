-- Selects the active release among the workspaces that ledgers run.

-- name: renew_release
insert into recibo.releases as r (digest, lease_until) values (:digest::text,
    now() + :lease_seconds::float8 * interval '1 second')
on conflict (digest) do update
set lease_until = greatest(r.lease_until, excluded.lease_until),
    live_since = case when r.lease_until < now() then now() else r.live_since end;

-- name: get_release_status
-- A release replaces a newer one only after it has itself been live for a whole lease, since after an outage of
-- PostgreSQL every lease has expired.
select r.active, not exists (
    select from recibo.releases n
    where (n.first_seen, n.digest) > (r.first_seen, r.digest)
        and (n.lease_until > now() or (n.active and r.live_since > now() - :lease_seconds::float8 * interval '1 second'))
) as is_eligible
from recibo.releases r where r.digest = :digest::text;

-- name: lock_releases
select digest from recibo.releases order by digest for no key update;

-- name: activate_release
update recibo.releases set active = digest = :digest::text where active <> (digest = :digest::text);
