"""Serves Restate's services on Granian."""

import os
from typing import Any

import restate
from granian import Granian

from benchmarks.garbage_collection import tune_garbage_collector
from recibo_cli.dev_server.runtime.ports import LOOPBACK_HOST


def create_app(service: restate.Service) -> Any:
    """Return the ASGI application of `service`. Granian calls this in its worker process, when it imports the app."""
    tune_garbage_collector()
    return restate.app([service])


def serve_app(app: str) -> None:
    port = int(os.environ["PORT"])
    Granian(
        app, address=LOOPBACK_HOST, port=port, interface="asginl", loop="uvloop", workers=1, websockets=False
    ).serve()
