"""Runs the fake providers. They respond immediately, so that their latency doesn't mask the gateway's."""

import os
import signal
import threading

from recibo_testing.fake_provider.server import Reply, Request
from tests.support.gateway.providers import MultiFormatProvider

FIRST_CHUNK, LAST_CHUNK = "Opening.", "Closing."
"""Each of these strings is exactly one chunk of a streamed response."""
RESPONSE_TEXT = FIRST_CHUNK + "A chunk." * 30 + LAST_CHUNK
BLOCK_PROMPT, UNBLOCK_PROMPT = "Hold.", "Release."
"""A stream with `BLOCK_PROMPT` blocks after its first token, until the provider receives `UNBLOCK_PROMPT`."""


def main() -> None:
    unblocked = threading.Event()

    def build_reply(request: Request) -> Reply:
        providers.requests.clear()
        if request.text == UNBLOCK_PROMPT:
            unblocked.set()
        return Reply(RESPONSE_TEXT, hold=unblocked if request.text == BLOCK_PROMPT else None, hold_after=2)

    with MultiFormatProvider(build_reply, port=int(os.environ["PORT"])) as providers:
        signal.pause()


if __name__ == "__main__":
    main()
