"""Keeps a service's event loop running when user code calls `sys.exit()` or raises `KeyboardInterrupt`."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from recibo_platform.observability.logging import log

LOOP_STOPPING_ERRORS = (SystemExit, KeyboardInterrupt)
"""asyncio stores these in the task that raised them, like any exception, but then also stops the event loop."""


def run_until_complete(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, None]) -> None:
    """Run `coroutine` on `loop`, and resume the loop whenever another task or a callback stops it with an exception.

    `coroutine` must install a handler for SIGINT, so that every later `KeyboardInterrupt` comes from user code.
    """
    main_task, logged_error_id = loop.create_task(coroutine), None
    while not main_task.done():
        try:
            loop.run_until_complete(main_task)
        except LOOP_STOPPING_ERRORS as error:
            # Each task that awaits the failed task raises the same exception, and stops the loop again.
            if not main_task.done() and id(error) != logged_error_id:
                logged_error_id = id(error)
                log.warning("user code tried to exit the process; the service continues", exc_info=error)
    main_task.result()
