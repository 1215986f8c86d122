"""A proxy that parses the NATS protocol, so that it can lose or delay one message and deliver all the others."""

import asyncio
import json
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.support.fault_injection_proxy import TO_CLIENT, FaultInjectionProxy

_MESSAGE_VERBS = (b"PUB", b"HPUB", b"MSG", b"HMSG")

# Regular expressions for the subjects of direct dispatch and eager start.
GRANT_SUBJECT = r"\.inbox\.[^.]+\.grant\."
OFFER_SUBJECT = r"\.ledger\.[^.]+\.credits$"
REPLY_SUBJECT = r"\.ledger\.[^.]+\.credits-"
ACKNOWLEDGEMENT_SUBJECT = r"\.inbox\.[^.]+\.acknowledgement\."
LEDGER_SYNC_SUBJECT = r"\.ledger\.[^.]+\.exchange"
HEARTBEAT_SUBJECT = r"\.ledger\.[^.]+\.heartbeat"
UNDELIVERED_GRANT_SUBJECT = r"\.hint\.undelivered\."
START_SUBJECT = r"\.hint\.start\."
ENDED_SUBJECT = r"\.hint\.ended$"


@dataclass
class ProxiedMessage:
    subject: str
    payload: bytes
    proxy: NatsProxy = field(repr=False)
    deliver: Callable[[], None] = field(repr=False)
    """Sends the message on its original connection, if that is still open. Each call sends one copy."""
    received_at: float = field(default_factory=time.time)

    def parse_payload(self):
        return json.loads(self.payload)


class MessageRule:
    """Collects matching messages in `messages` until it is closed. It is a context manager."""

    def __init__(self, subject_pattern, content, *, is_blocking, direction=TO_CLIENT, capability=None, limit=None):
        """Match the messages in `direction` whose subject matches `subject_pattern` and whose payload has `content`."""
        self.messages = []
        self.is_blocking = is_blocking
        self.is_closed = False
        self._subject_pattern = re.compile(subject_pattern)
        self._content = content.encode()
        self._direction = direction
        self._subject_token = f".{capability}." if capability else ""
        self._limit = limit
        self._lock = threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def matches(self, direction, subject, payload):
        return (
            direction == self._direction
            and self._subject_token in subject
            and self._subject_pattern.search(subject)
            and self._content in payload
        )

    def add_message(self, message):
        """Collect `message` and return True, unless the rule is closed."""
        with self._lock:
            if self.is_closed:
                return False
            self.messages.append(message)
            self.is_closed = len(self.messages) == self._limit
            return True

    def close(self):
        """Stop matching. The intercepted messages stay undelivered."""
        with self._lock:
            self.is_closed = True

    def release(self):
        """Stop matching, and deliver the intercepted messages."""
        self.close()
        for message in self.messages:
            message.deliver()


class MessageInterceptor:
    """The message rules of one or more `NatsProxy` objects. `options` are those of `MessageRule`."""

    def __init__(self):
        self.rules = ()
        self._lock = threading.Lock()

    def intercept_messages(self, subject_pattern, content="", **options):
        """Return a rule that withholds the matching messages. Those that the caller doesn't deliver are lost."""
        return self._add_rule(MessageRule(subject_pattern, content, is_blocking=True, **options))

    def record_messages(self, subject_pattern, content="", **options):
        """Return a rule that collects the matching messages without affecting their delivery."""
        return self._add_rule(MessageRule(subject_pattern, content, is_blocking=False, **options))

    def close_rules(self):
        for rule in self.rules:
            rule.close()

    def _add_rule(self, rule):
        with self._lock:
            self.rules = (*(existing for existing in self.rules if not existing.is_closed), rule)
        return rule


class NatsProxy(FaultInjectionProxy):
    """A `FaultInjectionProxy` for NATS that also applies the rules of `interceptor`."""

    def __init__(self, url, interceptor):
        super().__init__(url)
        self._interceptor = interceptor

    async def _forward_traffic(self, connection, direction, reader, writer):
        def write_frame(frame):
            if not writer.is_closing():
                writer.write(frame)

        def is_forwarded(frame, subject, payload):
            rules = [rule for rule in self._interceptor.rules if rule.matches(direction, subject, payload)]
            if not rules:
                return True
            message = ProxiedMessage(subject, payload, self, lambda: self.call_in_loop(write_frame, frame))
            for rule in rules:
                if not rule.is_blocking:
                    rule.add_message(message)
            # Only one rule intercepts a message, so that no rule delivers a message that another one has lost.
            return not any(rule.add_message(message) for rule in rules if rule.is_blocking)

        await super()._forward_traffic(connection, direction, _FrameReader(reader, is_forwarded), writer)


class _FrameReader:
    """Reads only whole protocol frames, so that a delayed message can be written between any two reads."""

    def __init__(self, reader: asyncio.StreamReader, is_forwarded):
        self._reader = reader
        self._is_forwarded = is_forwarded
        self._buffer = b""

    async def read(self, size):
        while data := await self._reader.read(size):
            self._buffer += data
            if frames := self._take_frames():
                return frames
        return b""

    def _take_frames(self):
        buffer, offset, frames = self._buffer, 0, []
        while (line_end := buffer.find(b"\r\n", offset)) >= 0:
            verb, *fields = buffer[offset:line_end].split() or [b""]
            body_start, is_message = line_end + 2, verb in _MESSAGE_VERBS
            frame_end = body_start + int(fields[-1]) + 2 if is_message else body_start
            if frame_end > len(buffer):
                break
            frame, offset = buffer[offset:frame_end], frame_end
            if is_message:
                payload_start = body_start + (int(fields[-2]) if verb.startswith(b"H") else 0)
                if not self._is_forwarded(frame, fields[0].decode(), buffer[payload_start : frame_end - 2]):
                    continue
            frames.append(frame)
        self._buffer = buffer[offset:]
        return b"".join(frames)
