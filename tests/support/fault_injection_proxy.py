"""A TCP proxy that injects network faults between a test's services and one of its servers."""

import asyncio
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST

TO_SERVER, TO_CLIENT = "to the server", "to the client"
_MAX_PATTERN_BYTES = 256


class TrafficRule:
    """Blocks one direction of a connection, starting at the read that contains `pattern`. See `hold_traffic`."""

    def __init__(self, proxy, pattern, match_direction, block_direction, drops_traffic, all_connections):
        assert len(pattern) <= _MAX_PATTERN_BYTES
        self.pattern = pattern
        self.match_direction = match_direction
        self.block_direction = block_direction or match_direction
        self.drops_traffic = drops_traffic
        self.all_connections = all_connections
        self.intercepted_bytes = b""
        """The bytes that this rule has held or dropped."""
        self.triggered_event = threading.Event()
        self.released_event = asyncio.Event()
        self.connections = set()
        self._proxy = proxy

    def wait_until_reached(self, timeout=60):
        """Wait up to `timeout` seconds until this rule has blocked some traffic."""
        assert self.triggered_event.wait(timeout), f"No traffic matched {self.pattern} within {timeout} s."

    def release(self):
        """Deliver the held traffic. A rule that drops traffic has corrupted its connections, so it aborts them."""
        self._proxy.call_in_loop(self._deactivate, self.drops_traffic)

    def abort_connections(self):
        """Abort the connections that this rule matched, and discard their held traffic."""
        self._proxy.call_in_loop(self._deactivate, True)

    def _deactivate(self, should_abort):
        for connection in self.connections if should_abort else ():
            connection.abort_connections()
        self.released_event.set()


class _Connection:
    def __init__(self, *writers):
        self.writers = writers
        self.rules = []

    def abort_connections(self):
        for writer in self.writers:
            writer.transport.abort()


class FaultInjectionProxy:
    """A thread-safe TCP proxy for the loopback server at `url`. Clients connect to the proxy's `url` attribute."""

    def __init__(self, url):
        parts = urlsplit(url)
        assert parts.hostname == LOOPBACK_HOST
        self._upstream_port = parts.port
        self._connections, self._rules = set(), []
        self._is_rejecting, self._latency_seconds = False, 0
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._handle_connection, LOOPBACK_HOST, 0))
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = parts._replace(netloc=f"{parts.netloc.rpartition(':')[0]}:{self.port}").geturl()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def abort_connections(self):
        """Abort every open connection."""
        self.call_in_loop(self._abort_all_connections)

    def reject_new_connections(self):
        """Abort each new connection until `clear_faults` is called. Open connections are not affected."""
        self._is_rejecting = True

    def set_latency(self, seconds):
        """Delay the traffic in each direction by `seconds`, until `clear_faults` is called."""
        self._latency_seconds = seconds

    def hold_traffic(self, pattern=b"", *, match_direction=TO_SERVER, block_direction=None, all_connections=False):
        """Hold a connection's traffic in `block_direction` once `pattern` appears in `match_direction`.

        `block_direction` defaults to `match_direction`, in which case the pattern itself is held. With
        `block_direction=TO_CLIENT`, a request is delivered and its response is held. The returned rule applies to the
        first connection that matches, or to every one if `all_connections` is true.
        """
        return self._add_rule(TrafficRule(self, pattern, match_direction, block_direction, False, all_connections))

    def drop_traffic(self, pattern=b"", *, match_direction=TO_SERVER, block_direction=None, all_connections=False):
        """Like `hold_traffic`, but discard the traffic."""
        return self._add_rule(TrafficRule(self, pattern, match_direction, block_direction, True, all_connections))

    def clear_faults(self):
        """Accept new connections, remove the latency and release every rule."""
        self._is_rejecting, self._latency_seconds = False, 0
        for rule in self._rules:
            rule.release()

    def call_in_loop(self, function, *arguments):
        async def run():
            function(*arguments)

        asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _add_rule(self, rule):
        self._rules = [*(existing for existing in self._rules if not existing.released_event.is_set()), rule]
        return rule

    def _abort_all_connections(self):
        for connection in self._connections:
            connection.abort_connections()

    async def _close(self):
        self._server.close()
        self._abort_all_connections()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _handle_connection(self, from_client, to_client):
        connection = _Connection(to_client)
        self._connections.add(connection)
        try:
            with suppress(OSError, asyncio.CancelledError):
                if not self._is_rejecting:
                    from_server, to_server = await asyncio.open_connection(LOOPBACK_HOST, self._upstream_port)
                    connection.writers += (to_server,)
                    await asyncio.gather(
                        self._forward_traffic(connection, TO_SERVER, from_client, to_server),
                        self._forward_traffic(connection, TO_CLIENT, from_server, to_client),
                    )
        finally:
            connection.abort_connections()
            self._connections.discard(connection)

    async def _forward_traffic(self, connection, direction, reader, writer):
        # Reading continues while delivery is delayed, so that the latencies of successive chunks do not accumulate.
        chunk_queue = asyncio.Queue(1024)
        await asyncio.gather(
            self._read_chunks(connection, direction, reader, chunk_queue), self._write_chunks(chunk_queue, writer)
        )

    async def _read_chunks(self, connection, direction, reader, chunk_queue):
        tail = b""
        with suppress(OSError):
            while data := await reader.read(65536):
                self._match_rules(connection, direction, tail, data)
                tail = (tail + data[-_MAX_PATTERN_BYTES:])[-_MAX_PATTERN_BYTES:]
                rule = next(
                    (
                        rule
                        for rule in connection.rules
                        if rule.block_direction == direction and not rule.released_event.is_set()
                    ),
                    None,
                )
                if rule:
                    rule.intercepted_bytes += data
                    rule.triggered_event.set()
                if not (rule and rule.drops_traffic):
                    await chunk_queue.put((data, self._loop.time() + self._latency_seconds, rule))
        await chunk_queue.put(None)

    def _match_rules(self, connection, direction, tail, data):
        for rule in self._rules:
            is_armed = (
                not rule.released_event.is_set()
                and connection not in rule.connections
                and (rule.all_connections or not rule.connections)
            )
            # The overlap with the previous read is shorter than the pattern, so a match must end in `data`.
            overlap = tail[max(len(tail) - len(rule.pattern) + 1, 0) :]
            if is_armed and rule.match_direction == direction and rule.pattern in overlap + data:
                rule.connections.add(connection)
                connection.rules.append(rule)

    async def _write_chunks(self, chunk_queue, writer):
        while item := await chunk_queue.get():
            data, deliver_at, rule = item
            if rule:
                await rule.released_event.wait()
            if deliver_at > self._loop.time():
                await asyncio.sleep(deliver_at - self._loop.time())
            if not writer.is_closing():
                writer.write(data)
                with suppress(OSError):
                    await writer.drain()
        writer.close()
