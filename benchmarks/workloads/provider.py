"""Runs the chat's scripted model, which streams the same response to every request without delay."""

import os
import signal

from recibo_testing.fake_provider.server import Provider, Request

RESPONSE_TEXT = "A chunk." * 32
"""The provider streams each sentence as one token."""


def main() -> None:
    def build_reply(request: Request) -> str:
        provider.requests.clear()
        return RESPONSE_TEXT

    with Provider(build_reply, port=int(os.environ["PORT"])) as provider:
        signal.pause()


if __name__ == "__main__":
    main()
