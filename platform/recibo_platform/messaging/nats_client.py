"""A nats-py client with workarounds for four upstream bugs, each of which stops the connection permanently.

This is the only module that uses private members of nats-py. The bugs are described as of nats-py 2.17. Delete an
override when a release fixes its bug.
"""

import asyncio

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.protocol.parser import PERMISSIONS_ERR


class ResilientNatsClient(Client):
    """A client that survives malformed messages, server errors and a connection reset during a reconnect.

    The server forwards arbitrary bytes as headers and subjects. `Client._read_loop` exits without reconnecting on an
    unexpected exception, and JetStream would trigger that exception again at each redelivery of the message.
    """

    async def _process_headers(self, headers: bytes | None) -> dict[str, str] | None:
        """Treat a malformed header block as absent.

        Upstream bug: `Client._process_headers` parses the status line outside its `try` block. A truncated block
        raises `IndexError` and a status that is not UTF-8 raises `UnicodeDecodeError`. Both end the read loop.
        """
        try:
            return await super()._process_headers(headers) if headers else None
        except IndexError, ValueError:
            return None

    def _build_message(
        self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: dict[str, str] | None
    ) -> Msg:
        """Decode `subject` and `reply` with replacement characters.

        Upstream bug: `Client._build_message` decodes both strictly, so invalid UTF-8 ends the read loop.
        """
        subjects = subject.decode(errors="replace"), reply.decode(errors="replace")
        return Msg(self, *subjects, data, headers, _sid=sid)

    async def _process_err(self, err_msg: str) -> None:
        """Report an `-ERR` from the server, and reconnect unless it is a permissions violation.

        Upstream bug (marked FIXME there): `Client._process_err` closes the client, regardless of `allow_reconnect`,
        for every error except a stale connection, expired authentication and a permissions violation.
        """
        error = nats.errors.Error(err_msg.strip("'"))
        await self._error_cb(error)
        if PERMISSIONS_ERR not in err_msg:
            await self._process_op_err(error)

    async def _attempt_reconnect(self) -> None:
        """Continue to reconnect if the connection is reset during the handshake.

        Upstream bug: uvloop raises `RuntimeError` for a write to a closed transport
        (https://github.com/MagicStack/uvloop/issues/506). `Client._attempt_reconnect` does not catch that type, so
        the reconnection task ends.
        """
        while True:
            try:
                return await super()._attempt_reconnect()
            except RuntimeError:
                self._status = Client.RECONNECTING
                await asyncio.sleep(self.options["reconnect_time_wait"])
