"""A NATS client without validation, so that a test can send its own server messages that a real client rejects."""

import json
import socket
import threading
import uuid
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.waiting import wait_until


class ReceivedMessage(NamedTuple):
    subject: str
    reply: str
    data: bytes


class RawNatsClient:
    def __init__(self, url):
        parts = urlsplit(url)
        self.received_messages = []
        self.errors = []
        self._pongs = threading.Semaphore(0)
        self._send_lock = threading.Lock()
        self._socket = socket.create_connection((parts.hostname, parts.port))
        connect_options = {
            "user": parts.username,
            "pass": parts.password,
            "verbose": False,
            "headers": True,
            "echo": False,
        }
        self._send_bytes(b"CONNECT %b\r\n" % json.dumps(connect_options).encode())
        threading.Thread(target=self._read_messages, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def subscribe_to_subject(self, subject):
        self._send_bytes(b"SUB %b %d\r\n" % (subject.encode(), uuid.uuid4().int % 10**12))
        self.flush()

    def publish(self, subject, data, reply="", headers=b""):
        """Publish `data`, which is bytes or a JSON value. A surrogate escape in `subject` encodes a non-UTF-8 byte."""
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        line = f"HPUB {subject} {reply} {len(headers)}" if headers else f"PUB {subject} {reply}"
        self._send_bytes(
            b"%b %d\r\n%b%b\r\n" % (line.encode(errors="surrogateescape"), len(headers + data), headers, data)
        )

    def request(self, subject, data=b"", inbox="_INBOX"):
        """Send the request repeatedly until a reply arrives, and return the reply as parsed JSON."""
        reply = f"{inbox}.{uuid.uuid4().hex}"
        self.subscribe_to_subject(reply)

        def send_and_wait():
            self.publish(subject, data, reply)
            with suppress(AssertionError):
                return wait_until(
                    lambda: [message for message in self.received_messages if message.subject == reply], 2
                )

        return json.loads(wait_until(send_and_wait)[0].data)

    def fetch_stream_info(self, cluster):
        """Return JetStream's description of the stream of `cluster`."""
        return self.request(f"$JS.API.STREAM.INFO.{cluster.subjects.stream_name}")

    def flush(self):
        self._send_bytes(b"PING\r\n")
        assert self._pongs.acquire(timeout=60), "NATS did not reply to PING within 60 s."

    def _send_bytes(self, data):
        with self._send_lock:
            self._socket.sendall(data)

    def _read_messages(self):
        with suppress(OSError), self._socket.makefile("rb") as incoming:
            for line in incoming:
                verb, *fields = line.decode(errors="surrogateescape").split()
                if verb == "PING":
                    self._send_bytes(b"PONG\r\n")
                elif verb == "PONG":
                    self._pongs.release()
                elif verb == "-ERR":
                    self.errors.append(" ".join(fields))
                elif verb in ("MSG", "HMSG"):
                    body = incoming.read(int(fields.pop()) + 2)[:-2]
                    data = body[int(fields.pop()) :] if verb == "HMSG" else body
                    self.received_messages.append(ReceivedMessage(fields[0], "".join(fields[2:]), data))
