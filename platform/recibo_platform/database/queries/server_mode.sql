-- Whether the server accepts this session's writes.

-- name: get_server_mode
select current_setting('transaction_read_only') = 'on' as is_read_only, pg_is_in_recovery() as is_standby;
